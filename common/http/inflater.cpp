#include "common/http/inflater.h"

#include <zlib.h>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cordon {

Inflater::Inflater(Format format)
    : format_(format), stream_(std::make_unique<z_stream>()), output_(32 * kKiB, '\0') {
  constexpr int kEitherHeader = MAX_WBITS + 32;
  if (inflateInit2(stream_.get(), format == Format::kHttpBody ? kEitherHeader : MAX_WBITS) != Z_OK)
    Fail(Code::kInternal, "cannot set up zlib");
}

Inflater::~Inflater() { inflateEnd(stream_.get()); }

std::string_view Inflater::Next(std::string_view& input) {
  stream_->next_out = reinterpret_cast<Bytef*>(output_.data());
  stream_->avail_out = static_cast<uInt>(output_.size());
  do {
    stream_->next_in = reinterpret_cast<const Bytef*>(input.data());
    stream_->avail_in = static_cast<uInt>(input.size());
    const int result = inflate(stream_.get(), Z_SYNC_FLUSH);
    input.remove_prefix(input.size() - stream_->avail_in);
    ended_ = result == Z_STREAM_END;
    if (ended_) {
      inflateReset(stream_.get());
      if (format_ == Format::kGitObject) break;
    } else if (result != Z_OK && result != Z_BUF_ERROR) {
      throw Corrupt();
    }
  } while (!input.empty() && stream_->avail_out == output_.size());
  return {output_.data(), output_.size() - stream_->avail_out};
}

}  // namespace cordon
