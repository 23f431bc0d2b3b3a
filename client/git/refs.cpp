#include "client/git/refs.h"

#include <algorithm>

#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::client {

Refs ParseRefs(std::string_view listing) {
  Refs refs;
  for (const std::string_view line : Items(listing, '\n')) {
    const auto words = Split(line, ' ');
    if (words.size() == 4 && words[3].empty() &&
        (words[2] == "commit" || !words[0].starts_with("refs/heads/")))
      refs.emplace(words[0], words[1]);
  }
  return refs;
}

std::vector<Stash> ListStashes(const Git& git) {
  const std::string listing =
      git.Ask({"log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "refs/stash", "--"})
          .value_or("");
  std::vector<Stash> stashes;
  for (const std::string_view line : Items(listing, '\n')) {
    stashes.push_back(
        {std::string(line.substr(0, line.find(' '))), std::string(line.substr(line.find(' ') + 1, kKiB))});
  }
  std::ranges::reverse(stashes);
  return stashes;
}

Head Head::Of(const Git& git) {
  return {git.AskLine({"symbolic-ref", "--quiet", "HEAD"}),
          git.AskLine({"rev-parse", "--quiet", "--verify", "HEAD^{commit}"})};
}

}  // namespace cordon::client
