#include "cli/tty/output.h"

#include <unistd.h>

#include <cstdio>

#include "client/host/advice.h"
#include "common/base/codec.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/sys/fd.h"

namespace cordon::cli {

std::string OwnLine(std::string_view message) {
  return fmt::format("cordon: {}\n", Printable(Trim(message)));
}

void Say(std::string_view message) { std::fputs(OwnLine(message).c_str(), stderr); }

void SayFailure(const Failure& failure) { Say(client::Advised(failure).message); }

void Print(std::string_view text) { WriteAll(STDOUT_FILENO, text, "to stdout"); }

void PrintJsonError(const Failure& failure) {
  std::fputs(JsonLine(json::object{{"error", Encode(client::Advised(failure))}}).c_str(), stdout);
  std::fflush(stdout);
}

void PrintTable(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Printable(row[i]).size());
  }
  std::string table;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      table += i + 1 < row.size() ? fmt::format("{:{}}  ", Printable(row[i]), widths[i])
                                  : Printable(row[i]) + "\n";
    }
  }
  Print(table);
}

const client::Environment& OwnEnvironment() {
  static const client::Environment kOwn = [] {
    std::error_code removed;
    client::Environment own{
        .folder = fs::current_path(removed), .tool_errors = STDERR_FILENO, .on_notice = Say};
    for (char** variable = environ; *variable; ++variable) {
      if (const char* equals = std::strchr(*variable, '='))
        own.variables.emplace(std::string(*variable, equals - *variable), equals + 1);
    }
    return own;
  }();
  return kOwn;
}

const Instance& OwnInstance() {
  static const Instance kOwn = Instance::FromEnvironment();
  return kOwn;
}

}  // namespace cordon::cli
