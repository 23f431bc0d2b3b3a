#pragma once

#include <map>

#include "client/host/async_io.h"
#include "common/sys/files.h"

namespace cordon::cli {

// A detached run's terminal, for `cordon attach`. Whoever connects to the socket gets the master side to type
// into and to resize, and then the output. A later one takes the place of an earlier one.
class TerminalOffer : Immovable {
 public:
  TerminalOffer(int master, const fs::path& socket);

  Task<> Serve();
  Task<> Pass(std::string_view output);

 private:
  void NoteModes(std::string_view output);

  Fd master_;
  Fd listener_;
  std::shared_ptr<Fd> viewer_;
  // Such as bracketed paste. A program sets them once, so each viewer must be told.
  std::map<int, std::string> modes_;
  std::string tail_;  // It may hold the start of a sequence.
};

}  // namespace cordon::cli
