#pragma once

#include <exception>
#include <map>
#include <string>

#include "common/protocol/run.h"
#include "common/stored/record.h"

namespace cordon::launcher {

// Appends to a run's record. Whatever cannot be written throws, which ends the run.
class Recorder {
 public:
  Recorder(Fd file, Chain chain) : file_(std::move(file)), chain_(std::move(chain)) {}

  // Past the allowance of its kind, a line is only counted.
  void Write(const std::string& kind, const json::object& fields);
  // The last line but the seal, which is the monitor's.
  void WriteExit(const RunEnded& summary);

 private:
  struct Allowance {
    uint64_t bytes = 0;
    uint64_t left_out = 0;
  };

  void Append(std::string_view kind, const json::object& fields);

  Fd file_;
  Chain chain_;
  std::exception_ptr failure_;
  std::map<std::string, Allowance> by_kind_;
};

}  // namespace cordon::launcher
