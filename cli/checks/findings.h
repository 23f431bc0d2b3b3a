#pragma once

#include <functional>
#include <optional>

#include "cli/tty/output.h"
#include "client/host/advice.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/text.h"

namespace cordon::cli {

// The lines that `doctor` and `verify` print, one for each check as it is made.
class Findings {
 public:
  explicit Findings(bool json) : json_(json) {}

  // `examine` returns its evidence, or throws what is wrong. Returns whether it passed.
  bool Try(std::string_view name, const std::function<std::string()>& examine) {
    std::optional<Failure> failure;
    std::string detail;
    try {
      detail = examine();
    } catch (const std::exception& error) {
      failure = client::Advised(Failure::Of(error));
      detail = Trim(failure->message);
    }
    const bool ok = !failure;
    all_ok_ = all_ok_ && ok;
    list_.push_back({{"check", name},
                     {"ok", ok},
                     {"detail", detail},
                     {"code", ok ? json::value() : json::value(NameOf(failure->code))}});
    if (!json_) {
      Print(fmt::format("{:4}  {:{}}  {}\n", ok ? "ok" : "FAIL", name, name.size() > 2 ? 8 : 2,
                        Printable(detail)));
    }
    return ok;
  }

  bool all_ok() const { return all_ok_; }
  // Returns the exit status.
  int Finish() const {
    if (json_) Print(JsonLine(list_));
    return all_ok_ ? 0 : 1;
  }

 private:
  bool json_;
  bool all_ok_ = true;
  json::array list_;
};

}  // namespace cordon::cli
