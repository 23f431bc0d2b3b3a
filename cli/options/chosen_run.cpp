#include "cli/options/chosen_run.h"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <ranges>

#include "cli/tty/output.h"
#include "client/runs/stored_runs.h"
#include "client/workspace/project.h"
#include "common/base/text.h"

namespace cordon::cli {

StoredRun ChooseRun(std::vector<std::string>& words) {
  const auto runs = client::StoredRunsNow(OwnInstance());
  const std::string word = words.empty() ? "last" : words.front();
  const auto newest_first = runs | std::views::reverse;
  auto named = std::ranges::find(newest_first, word, &StoredRun::id);
  if (named == newest_first.end()) {
    named = std::ranges::find_if(newest_first, [&](const StoredRun& run) {
      return !word.empty() && run.name == word && run.owner == geteuid();
    });
  }
  if (named != newest_first.end()) {
    words.erase(words.begin());
    return *named;
  }
  const bool is_path = word != "last" && (!IsMadeOf(word, "_-") || StatusAt(AT_FDCWD, word));
  const StoredRun* latest =
      word == "last" || is_path ? client::LatestRun(runs, OwnEnvironment().folder) : nullptr;
  if (!latest) {
    throw Error(Code::kNotFound,
                fmt::format("you have no run called \"{}\"{}", is_path ? "last" : word,
                            word == "last" || is_path ? "" : "; for a path, write: -- " + word),
                {{"run", word}, {"scope", "stored"}});
  }
  if (!is_path && !words.empty()) words.erase(words.begin());
  return *latest;
}

client::Environment BecomeOwner(const StoredRun& run) {
  client::Environment environment = OwnEnvironment();
  if (run.owner == geteuid()) return environment;
  // NOLINTBEGIN(concurrency-mt-unsafe): there is no other thread yet.
  const passwd* user = getpwuid(run.owner);
  environment.variables = {{"PATH", "/usr/local/bin:/usr/bin:/bin"},
                           {"HOME", user ? user->pw_dir : "/nonexistent"}};
  const gid_t usual = user ? user->pw_gid : run.owner;
  const gid_t gid = run.work.layers.empty() ? usual : run.work.group;
  std::vector<gid_t> groups(NGROUPS_MAX);
  int count = user ? NGROUPS_MAX : 0;
  if (user) getgrouplist(user->pw_name, gid, groups.data(), &count);
  groups.resize(count);
  if (const group* members = getgrnam(kGroup)) groups.push_back(members->gr_gid);
  // NOLINTEND(concurrency-mt-unsafe)
  Check(setgroups(groups.size(), groups.data()), "take the groups of the run's owner");
  Check(setresgid(gid, gid, gid), "take the group of the run's owner");
  Check(setresuid(run.owner, run.owner, run.owner), "become the run's owner");
  Check(prctl(PR_SET_DUMPABLE, 0), "forbid tracing");
  environment.tool_errors = kDevNull;
  environment.is_borrowed = true;
  return environment;
}

}  // namespace cordon::cli
