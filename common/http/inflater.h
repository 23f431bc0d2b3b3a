#pragma once

struct z_stream_s;

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "common/base/error.h"
#include "common/base/owned.h"

namespace cordon {

// Decompresses in pieces of bounded size, so that a small input cannot take much memory.
class Inflater : Immovable {
 public:
  enum class Format : uint8_t {
    kHttpBody,   // gzip or zlib streams, one after another.
    kGitObject,  // A zlib stream. Next() stops at its end, and leaves the input that follows.
  };

  class Corrupt : public Error {
   public:
    Corrupt() : Error(Code::kProtocolError, "the compressed data is corrupt") {}
  };

  explicit Inflater(Format format = Format::kHttpBody);
  ~Inflater();

  // Consumes from the front of `input`. The result is valid until the next call, and empty once more input is
  // needed. Throws Corrupt.
  std::string_view Next(std::string_view& input);
  // Whether the last call reached the end of a stream. The next call starts another.
  bool ended() const { return ended_; }

 private:
  Format format_;
  std::unique_ptr<z_stream_s> stream_;
  std::string output_;
  bool ended_ = false;
};

}  // namespace cordon
