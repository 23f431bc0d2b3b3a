#pragma once

#include <functional>
#include <random>
#include <string>

#include <gmock/gmock.h>

namespace cordon {

// The message that `step` throws, or "" if it does not.
inline std::string ErrorOf(const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

// For property tests: the same cases on every run.
class Dice {
 public:
  size_t Below(size_t bound) { return engine_() % bound; }

  std::string Text(std::string_view alphabet, size_t longest) {
    std::string text(Below(longest + 1), '\0');
    for (char& letter : text) letter = alphabet[Below(alphabet.size())];
    return text;
  }

 private:
  std::mt19937 engine_{1};  // NOLINT(bugprone-random-generator-seed)
};

}  // namespace cordon
