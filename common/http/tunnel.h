#pragma once

#include "common/http/stream.h"

namespace cordon {

// Gives what to pass on for a piece, valid until the next call.
using PieceFilter = std::function<std::string_view(std::string_view)>;

// Copies both ways until both have ended. If either side breaks off, the other is reset.
Task<> Tunnel(Stream client, Stream server, PieceFilter from_client = {}, PieceFilter from_server = {});

}  // namespace cordon
