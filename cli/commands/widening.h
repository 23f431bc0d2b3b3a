#pragma once

#include "client/session/run.h"

// A repository, a registry or a port needs the user's own credentials and network. So `cordon grant` asks the
// process that holds the run, and no daemon.
namespace cordon::cli {

// For the holder. Takes requests from its own user, until it is cancelled.
Task<> OfferWidening(client::Run& run);

// Returns the variables that the run's programs lack.
Task<std::vector<std::string>> RequestWidening(std::string run, client::FlagValues flags);

}  // namespace cordon::cli
