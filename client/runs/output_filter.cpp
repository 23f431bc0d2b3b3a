#include "client/runs/output_filter.h"

#include <algorithm>
#include <utility>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {
namespace {

constexpr size_t kLongestLine = 64 * kKiB;
constexpr size_t kLongestCredential = 4 * kKiB;

}  // namespace

// What lies between the BEGIN and END lines of one, as long as it is base64 or a PEM header.
void OutputFilter::MaskPrivateKeys() {
  bool inside = in_private_key_;
  for (size_t start = 0, end = 0; start < text_.size(); start = end + 1) {
    end = std::min(text_.find('\n', start), text_.size());
    const std::string_view line = std::string_view(text_).substr(start, end - start);
    const size_t begin = line.contains("PRIVATE KEY") ? line.find("-----BEGIN") : std::string_view::npos;
    const size_t from = begin == std::string_view::npos ? 0 : line.find("-----", begin + 5) + 5;
    inside = begin != std::string_view::npos || (inside && IsMadeOf(Trim(line), "+/=:,- "));
    const size_t to = std::min(line.find('-', from) == from ? from : line.find("-----END", from),
                               Trim(line).empty() ? 0 : line.find_last_not_of('\r') + 1);
    if (inside && from < to) {
      masked_.replace(start + from, to - from, to - from, '*');
      found_ = true;
    }
    inside = inside && !line.contains("-----END");
    if (end < text_.size()) in_private_key_ = inside;
  }
}

std::string OutputFilter::Feed(std::string_view piece) {
  if (!is_binary_) is_binary_ = piece.substr(0, 8000).contains('\0');
  if (*is_binary_) return std::string(piece);
  text_ += piece;
  masked_ += piece;
  found_ = shapes_->Mask(text_, masked_) || found_;
  MaskPrivateKeys();

  size_t done = text_.rfind('\n') + 1;
  if (text_.size() - done > kLongestLine) done = text_.size() - kLongestCredential;
  const size_t ready = std::max({done, text_.rfind('\r') + 1, passed_});
  std::string out = masked_.substr(passed_, ready - passed_);
  passed_ = ready - done;
  text_.erase(0, done);
  masked_.erase(0, done);
  return out;
}

std::string OutputFilter::Flush() { return masked_.substr(std::exchange(passed_, masked_.size())); }

}  // namespace cordon::client
