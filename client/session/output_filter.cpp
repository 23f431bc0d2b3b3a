#include "client/session/output_filter.h"

#include <algorithm>

#include <re2/re2.h>

#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::cli {
namespace {

constexpr size_t kLongestLine = 64 * kKiB;
constexpr size_t kLongestCredential = 4 * kKiB;

// Each has a prefix of its own, so that hashes and other random text are left alone.
constexpr const char* kBuiltInShapes =
    R"(\b(?:AKIA|ASIA)[0-9A-Z]{16}\b)"
    R"(|(?i:aws_secret_access_key["']?\s*[=:]\s*["']?)[A-Za-z0-9/+]{40})"
    R"(|\bAIza[\w-]{35}|\bya29\.[\w.-]{20,}|AccountKey=[A-Za-z0-9/+=]{40,})"
    R"(|\bsk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|\bsk-[A-Za-z0-9]{32,}|\bhf_[A-Za-z0-9]{30,})"
    R"(|\bgh[pousr]_[\w.]{30,}|\bgithub_pat_\w{30,}|\bglpat-[\w.-]{20,})"
    R"(|\bnpm_[A-Za-z0-9]{36}|\bpypi-AgE[\w-]{40,}|\bxox[abprs]-[\w-]{20,}|\b[sr]k_live_[A-Za-z0-9]{20,})";

}  // namespace

CredentialShapes::CredentialShapes(const std::vector<std::string>& patterns) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_never_nl(true);
  shapes_.push_back(std::make_shared<RE2>(kBuiltInShapes, options));
  for (const auto& pattern : patterns) {
    const RE2& added = *shapes_.emplace_back(std::make_shared<RE2>(pattern, options));
    if (!added.ok()) Fail("a pattern is not in RE2's syntax: {}", added.error());
    if (RE2::FullMatch("", added)) Fail("the pattern {} matches empty text, and so everywhere", pattern);
  }
}

bool CredentialShapes::Mask(std::string_view text, std::string& masked) const {
  bool found = false;
  for (const auto& shape : shapes_) {
    re2::StringPiece match;
    for (size_t at = 0; at < text.size() && shape->Match({text.data(), text.size()}, at, text.size(),
                                                         RE2::UNANCHORED, &match, 1);) {
      at = match.data() - text.data();
      masked.replace(at, match.size(), match.size(), '*');
      at += std::max<size_t>(match.size(), 1);
      found = found || !match.empty();
    }
  }
  return found;
}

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

}  // namespace cordon::cli
