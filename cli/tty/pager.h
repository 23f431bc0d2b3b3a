#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "client/host/environment.h"
#include "common/base/owned.h"
#include "common/sys/files.h"
#include "common/sys/process.h"

namespace cordon::cli {

// Where a patch goes: stdout as it is, or for a person through their pager and in their colours, as git has
// them. The files are the agent's, so for a person their escapes are spelled out.
class PatchOutput : Immovable {
 public:
  // `colour` is always, never or auto. Git's settings are those of `folder`.
  PatchOutput(client::Environment environment, const fs::path& folder, bool may_page,
              const std::string& colour);
  ~PatchOutput();

  bool is_for_person() const { return is_for_person_; }
  void Write(std::string_view piece);
  // A line of Cordon's own. It goes to the pager if there is one, and otherwise to stderr.
  void Note(const std::string& line);

 private:
  void Show(const std::string& text);

  client::Environment environment_;
  std::map<char, std::string> colours_;  // By a line's first character.
  bool is_for_person_;
  bool is_in_hunk_ = false;
  std::string pending_;
  std::string command_;  // The pager's, until there is something to show.
  std::optional<Process> pager_;
  Fd to_pager_;
};

}  // namespace cordon::cli
