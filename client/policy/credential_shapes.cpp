#include "client/policy/credential_shapes.h"

#include <algorithm>

#include <re2/re2.h>

#include "common/base/error.h"

namespace cordon::client {
namespace {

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

}  // namespace cordon::client
