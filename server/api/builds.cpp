#include "server/api/builds.h"

#include <algorithm>

#include "common/base/text.h"
#include "server/api/requests.h"
#include "server/base/api_error.h"

namespace cordon::server {
namespace {

constexpr long kMostBuildsOfOneKey = 100;
constexpr std::chrono::hours kBuildKept{1};
constexpr std::chrono::minutes kReadyLimit{10};
constexpr size_t kLargestBuildLog = 1 * kMiB;

// Takes the archive on stdin. $0 is the folder to start from, and $1 to $4 are COPY's source, target, owner
// and mode. As with Docker, a folder's contents are copied, and so is each match of a glob.
constexpr std::string_view kCopyScript = R"sh(
set -e; mkdir -p "$0"; cd "$0"; from=$(mktemp -d); cat > "$from.tar"; tar -xf "$from.tar" -C "$from"; rm "$from.tar"
chown -hR "$3:" "$from" 2>/dev/null || chown -hR "$3" "$from"
[ -z "$4" ] || find "$from" -mindepth 1 ! -type l -exec chmod "$4" {} +
source=$1
case $1 in *[*?[]*) source=$(dirname -- "${1%%[*?[]*}x");; esac
if [ -d "$from/$source" ] && [ ! -L "$from/$source" ]; then
  [ -d "$2" ] || { mkdir -p -- "$2"; chown --reference="$from" -- "$2"; }
  find "$from/$source" -mindepth 1 -maxdepth 1 -exec cp -a -t "$2" -- {} +
else
  mkdir -p -- "$(dirname -- "$2x")"; cp -a -- "$from/$source" "$2"
fi
rm -rf "$from")sh";

std::string UserOf(const Setup& setup, const std::string& given = "") {
  if (!given.empty()) return given;
  return setup.user.empty() ? "user" : setup.user;
}

CommandOrder BashFor(const SandboxRecord& sandbox, const std::string& script, const std::string& user) {
  CommandOrder order{.exec = {sandbox.run, ShellCommand(R"(cd "${1:-$HOME}" && exec bash -lc "$0")"),
                              sandbox.setup.variables}};
  order.exec.command.insert(order.exec.command.end(), {script, sandbox.setup.folder});
  order.exec.user = UserOf(sandbox.setup, user);
  return order;
}

CommandOrder AsRoot(const SandboxRecord& sandbox, std::string_view script,
                    const std::vector<std::string>& words) {
  CommandOrder order{.exec = {sandbox.run, ShellCommand(script)}};
  order.exec.command.insert(order.exec.command.end(), words.begin(), words.end());
  return order;
}

// Changes the setup, and returns what must be run for that, if anything.
std::optional<CommandOrder> PlanStep(const BuildStep& step, SandboxRecord& sandbox) {
  Setup& setup = sandbox.setup;
  const auto word = [&](size_t index) { return index < step.arguments.size() ? step.arguments[index] : ""; };
  const std::string folder = !setup.folder.empty() ? setup.folder : fmt::format("/home/{}", UserOf(setup));
  if (step.type == "RUN") return BashFor(sandbox, word(0), word(1));
  if (step.type == "COPY")
    return AsRoot(sandbox, kCopyScript, {folder, word(0), word(1), UserOf(setup, word(2)), word(3)});
  if (step.type == "WORKDIR") {
    setup.folder = (fs::path(folder) / word(0)).lexically_normal();
    return AsRoot(sandbox, R"([ -d "$0" ] || { mkdir -p "$0" && chown "$1" "$0"; })",
                  {setup.folder, UserOf(setup)});
  }
  if (step.type == "USER") {
    setup.user = word(0);
    return AsRoot(sandbox, R"(id -u -- "$0" >/dev/null 2>&1 || useradd -m -s /bin/bash -- "$0")",
                  {setup.user});
  }
  if (step.type != "ENV") Refuse(501, "Cordon does not serve the step {}", step.type);
  for (size_t i = 0; i < step.arguments.size(); i += 2) setup.variables[word(i)] = word(i + 1);
  CheckVariables(setup.variables);
  return std::nullopt;
}

}  // namespace

void Build::Log(const std::string& message) {
  touched_ms = NowMs();
  log_bytes += 100 + std::min<size_t>(message.size(), 2000);
  if (log_bytes > kLargestBuildLog) return;
  log.push_back({{"timestamp", FormatExactTime(touched_ms)},
                 {"level", "info"},
                 {"message", message.substr(0, 2000)},
                 {"step", step}});
}

Builds::Builds(Executor executor, Sandboxes& sandboxes, Templates& templates, const fs::path& state,
               Cluster* cluster)
    : executor_(std::move(executor)),
      sandboxes_(&sandboxes),
      templates_(&templates),
      cluster_(cluster),
      uploads_((cluster ? cluster->shared() : state) / "uploads", state) {}

void Builds::Add(Template result) {
  if (std::ranges::count_if(builds_, [&](const auto& entry) {
        return entry.second->result.key_id == result.key_id;
      }) >= kMostBuildsOfOneKey)
    Refuse(429, "this key has begun {} builds within an hour, which is its most", kMostBuildsOfOneKey);
  const std::string id = result.build;
  builds_[id] = std::make_shared<Build>(std::move(result));
}

std::shared_ptr<Build> Builds::Find(const Tenant& tenant, const std::string& id,
                                    const std::string& build) const {
  const auto found = builds_.find(build);
  if (found == builds_.end() || found->second->result.key_id != tenant.key.id ||
      found->second->result.id != id)
    Refuse(404, "the build was not found");
  return found->second;
}

Task<> Builds::ForgetOld() {
  std::erase_if(builds_, [](const auto& entry) {
    return entry.second->status != "building" &&
           std::chrono::milliseconds(NowMs() - entry.second->touched_ms) > kBuildKept;
  });
  const std::vector<std::string> keys = co_await uploads_.Keys();
  if (cluster_ && !keys.empty()) co_await cluster_->Sync();
  for (const std::string& key : keys) {
    const bool is_used =
        (cluster_ && cluster_->UseElsewhere(key).builds > 0) ||
        std::ranges::any_of(builds_, [&](const auto& entry) { return entry.second->result.key_id == key; });
    if (!is_used) co_await uploads_.RemoveAllOf(key);
  }
}

void Builds::Start(TenantPtr tenant, std::shared_ptr<Build> build, BuildPlan plan) {
  if (build->status != "waiting") Refuse(409, "the build has been started already");
  build->status = "building";
  Detach(executor_, Conduct(std::move(tenant), std::move(build), std::move(plan)));
}

Task<> Builds::TakeStep(Build& build, const BuildStep& step, SandboxRecord& sandbox) {
  build.Log(fmt::format("{} {}", step.type, Join(step.arguments, " ")));
  std::optional<CommandOrder> order = PlanStep(step, sandbox);
  if (!order) co_return;
  if (step.type == "COPY") order->input = co_await uploads_.Fetch(sandbox.key_id, step.files);
  const std::string what = step.arguments.empty() ? step.type : step.arguments.front();
  Completed done;
  try {
    done = co_await sandboxes_->Run(std::move(*order));
  } catch (const Error& error) {
    if (error.code() != Code::kSandboxFailed) throw;
    Refuse(400, "failed to run command '{}': {}", what, error.what());
  }
  for (const std::string_view line : Split(Trim(done.output), '\n')) {
    if (!line.empty()) build.Log(std::string(line));
  }
  if (!done.status) Refuse(400, "failed to run command '{}': its time ran out", what);
  if (done.status != 0) Refuse(400, "failed to run command '{}': exit status {}", what, *done.status);
}

Task<> Builds::AwaitReady(const BuildPlan& plan, const SandboxRecord& sandbox) {
  for (const auto deadline = After(kReadyLimit); !plan.ready_command.empty();) {
    CommandOrder order = BashFor(sandbox, plan.ready_command, "");
    order.limit = kReadyLimit;
    const Completed done = co_await sandboxes_->Run(std::move(order));
    if (done.status == 0) co_return;
    if (Clock::now() > deadline)
      Refuse(400, "the ready command did not succeed in ten minutes: {}", done.output);
    co_await Sleep(std::chrono::milliseconds(500));
  }
}

Task<> Builds::TakeSteps(Build& build, const BuildPlan& plan, SandboxRecord& sandbox) {
  for (size_t i = 0; i < plan.steps.size(); ++i) {
    build.step = std::to_string(i + 1);
    co_await TakeStep(build, plan.steps[i], sandbox);
  }
  build.step = "finalize";
  if (!plan.start_command.empty()) {
    sandbox.setup.start_command = plan.start_command;
    co_await sandboxes_->RunStartCommand(sandbox);
  }
  co_await AwaitReady(plan, sandbox);
}

Task<> Builds::Conduct(TenantPtr tenant, std::shared_ptr<Build> build, BuildPlan plan) {
  SandboxRecord wanted;
  wanted.setup = plan.base.setup;
  wanted.setup.narrowing = build->result.setup.narrowing;
  wanted.timeout_ms = tenant->policy.limits.timeout_ms;
  wanted.is_for_build = true;
  wanted.metadata["build"] = build->result.build;
  SandboxPtr sandbox;
  try {
    sandbox = co_await sandboxes_->Create(tenant, wanted, plan.base);
    co_await TakeSteps(*build, plan, sandbox->record);
    build->result.setup = sandbox->record.setup;
    co_await templates_->Create(*tenant, build->result,
                                sandboxes_->Save(sandbox, build->result.Snapshot(), client::Saving::kMemory));
    build->Log("the template is ready");
    build->status = "ready";
  } catch (const std::exception& error) {
    if (ApiError::Of(error).status() >= 500) sandboxes_->environment().Notify(error.what());
    build->failure = ApiError::Of(error).what();
    build->status = "error";
  }
  if (sandbox) co_await sandboxes_->Kill(sandbox);
}

}  // namespace cordon::server
