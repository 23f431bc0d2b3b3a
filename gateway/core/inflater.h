#pragma once

struct z_stream_s;

#include <string>

#include "common/base/owned.h"

namespace cordon::gateway {

// Undoes gzip or zlib compression a little at a time, however much a few bytes stand for.
class Inflater : Immovable {
 public:
  Inflater();
  ~Inflater();

  // Takes from the front of `input`. Valid until the next call, and empty once more input is needed.
  std::string_view Next(std::string_view& input);

 private:
  std::unique_ptr<z_stream_s> stream_;
  std::string output_;
};

}  // namespace cordon::gateway
