#include "cli/tty/pager.h"

#include <unistd.h>

#include <csignal>

#include "cli/tty/output.h"
#include "client/git/git.h"
#include "client/host/tools.h"
#include "common/base/text.h"

namespace cordon::cli {

PatchOutput::PatchOutput(client::Environment environment, const fs::path& folder, bool may_page,
                         const std::string& colour)
    : environment_(std::move(environment)), is_for_person_(isatty(STDOUT_FILENO) != 0 || colour == "always") {
  if (!is_for_person_) return;
  // Root never runs the pager that another user's repository names.
  const auto git_dir = StatusAt(AT_FDCWD, folder / ".git");
  const bool is_trusted = geteuid() == 0 ? git_dir && git_dir->st_uid == 0 : fs::exists(folder);
  const client::Git git = client::Git::In(environment_, is_trusted ? folder : "/").ForQueries();
  const bool wants_colour = environment_.Get("NO_COLOR").empty() &&
                            git.AskLine({"config", "--get-colorbool", "color.diff", "true"}) == "true";
  if (colour == "always" || (colour == "auto" && wants_colour)) {
    for (const auto& [first, slot, usual] :
         {std::tuple('+', "new", "green"), {'-', "old", "red"}, {'@', "frag", "cyan"}, {'d', "meta", "bold"}})
      colours_[first] = git.AskLine({"config", "--get-color", fmt::format("color.diff.{}", slot), usual});
  }
  if (!may_page || environment_.is_borrowed || isatty(STDOUT_FILENO) == 0) return;
  const std::string own = git.AskLine({"config", "pager.diff"});
  const std::string is_on = own.empty() ? "true" : git.AskLine({"config", "--bool", "pager.diff"});
  if (is_on != "false") {
    command_ =
        is_on.empty() && environment_.Get("GIT_PAGER").empty() ? own : git.AskLine({"var", "GIT_PAGER"});
  }
  if (command_ == "cat") command_.clear();
}

PatchOutput::~PatchOutput() {
  to_pager_ = {};
  if (pager_) pager_->Wait();
}

void PatchOutput::Show(const std::string& text) {
  if (!command_.empty() && !text.empty()) {
    environment_.variables.insert({{"LESS", "FRX"}, {"LV", "-c"}});
    Pipe pipe = MakePipe();
    client::Tool tool =
        client::CallersTool(environment_, "/bin/sh", {"-c", std::exchange(command_, {})}, "start your pager");
    tool.descriptors = {*pipe.read, STDOUT_FILENO, STDERR_FILENO};
    pager_.emplace(client::StartTool(tool));
    to_pager_ = std::move(pipe.write);
    std::signal(SIGINT, SIG_IGN);  // Ctrl-C is for the pager.
  }
  WriteAll(pager_ ? *to_pager_ : STDOUT_FILENO, text, "the patch");
}

void PatchOutput::Write(std::string_view piece) {
  if (!is_for_person_) {
    Print(piece);
    return;
  }
  pending_ += piece;
  if (!piece.contains('\n')) return;
  const std::string text = std::exchange(pending_, {});
  auto lines = Split(text, '\n');
  pending_ = lines.back();
  lines.pop_back();
  std::string shown;
  for (const std::string_view line : lines) {
    const char first = line.empty() ? '\n' : line.front();
    is_in_hunk_ = first == '@' || (is_in_hunk_ && std::string_view(" +-\\").contains(first));
    const auto colour = colours_.find(is_in_hunk_ || first == ' ' || first == '\n' ? first : 'd');
    const std::string plain = Replaced(Printable(line), "\\x09", "\t");
    shown += colour == colours_.end() ? plain + "\n" : fmt::format("{}{}\033[m\n", colour->second, plain);
  }
  Show(shown);
}

void PatchOutput::Note(const std::string& line) { pager_ ? Show(OwnLine(line)) : Say(line); }

}  // namespace cordon::cli
