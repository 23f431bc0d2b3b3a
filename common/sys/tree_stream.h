#pragma once

#include <functional>

#include "common/sys/files.h"

namespace cordon {

// Files, folders and links as a stream, for `cordon cp`. The reader trusts nothing in it.

// Sends `path` and all below it. Whatever is neither of those three is passed over.
void SendTree(const fs::path& path, int stream);

// Stores it as cp would: as `name` in `target` if that is a folder, and otherwise as `target`. It writes
// nowhere else, through no link, and sets no setuid bit. `may_write` is given each path from the tree's name
// down, and its mode. Throws kPeerGone if the stream ends early.
void ReceiveTree(int stream, const fs::path& target, const std::string& name,
                 const std::function<bool(const std::string&, mode_t)>& may_write = {});

}  // namespace cordon
