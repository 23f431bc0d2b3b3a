#include "client/session/plan.h"

#include <unistd.h>

#include <algorithm>

#include "client/authoring/review.h"
#include "client/bring/settings.h"
#include "client/credentials/logins.h"
#include "client/credentials/secrets.h"
#include "client/host/users.h"
#include "client/policy/git_config.h"
#include "client/policy/lookup.h"
#include "client/policy/price_list.h"
#include "client/policy/upstreams.h"
#include "client/session/github_app.h"
#include "client/session/trust.h"
#include "client/session/upstream_access.h"
#include "common/base/error.h"
#include "common/base/text.h"
#include "common/base/toml_reader.h"
#include "common/policy/guest.h"
#include "common/sys/files.h"
#include "common/sys/process.h"

namespace cordon::client {
namespace {

constexpr uint64_t kLargestSettings = 64 * kMiB;  // Claude Code keeps its history in its own.

void RefuseIfVisible(const Policy& policy, const fs::path& secret_file) {
  std::vector<std::string> shown = {"/usr", policy.workspace.path,
                                    policy.image.starts_with('/') ? policy.image : ""};
  for (const Mount& mount : policy.mounts) shown.push_back(mount.source);
  const fs::path file = fs::weakly_canonical(secret_file);
  for (const auto& path : shown) {
    if (!path.empty() && IsWithin(file, fs::weakly_canonical(path))) {
      Fail("the agent could read the secret in {}; move it out of {}", file.native(),
           fs::weakly_canonical(path).native());
    }
  }
}

// A home holds more secrets than any list of names can know.
void RefuseHome(const Environment& environment, const fs::path& folder) {
  const auto is_within = [&](const std::string& home) {
    std::error_code absent;
    return home.starts_with('/') && IsWithin(fs::canonical(home, absent), folder) && !absent;
  };
  const auto owner = StatusAt(AT_FDCWD, folder);
  if (folder == "/" || is_within(environment.Get("HOME")) ||
      is_within(FindUser(geteuid()).value_or(User()).home) ||
      (owner && is_within(FindUser(owner->st_uid).value_or(User()).home))) {
    Fail(
        "{} is or holds a home folder, with its logins and history; give a project's folder, or insist with "
        "--allow-home",
        folder.native());
  }
}

void WarnOfBareKeys(const Environment& environment, const Policy& policy) {
  for (const llm::Provider& provider : llm::Providers()) {
    for (const llm::KeyKind& kind : provider.keys) {
      if (!policy.env.contains(std::string(kind.variable)) || policy.llm.contains(std::string(provider.name)))
        continue;
      environment.Notify(fmt::format("the agent gets {} as it is; with --llm {} it would get a token instead",
                                     kind.variable, provider.name));
    }
  }
}

// The preset's settings go on top of those that the home has, from the user or from an earlier run.
void MergeHomeSettings(const Agent& agent, const Folder& home, StartCommand& start) {
  for (auto& [path, text] : start.home_files) {
    if (!agent.brought.keys.contains(path)) continue;
    json::value settings =
        agent.defaults.contains(path) ? ParseSettings(path, agent.defaults.at(path)) : json::value();
    // An agent may have left a link or a pipe there.
    const Fd file = home.TryOpen(path, O_RDONLY | O_NONBLOCK);
    if (file && S_ISREG(StatusOf(*file).st_mode) && std::cmp_less(StatusOf(*file).st_size, kLargestSettings))
      MergeSettings(settings, ParseSettings(path, ReadAll(*file, path)));
    if (settings.is_null()) continue;
    MergeSettings(settings, ParseSettings(path, text));
    text = FormatSettings(path, settings);
  }
}

}  // namespace

RunPlan::RunPlan(const Environment& environment, Policy policy, std::vector<std::string> command,
                 bool may_idle, Inherited inherited)
    : environment_(environment),
      policy_(std::move(policy)),
      command_(std::move(command)),
      tokens_(std::move(inherited.tokens)) {
  if (!policy_.image.empty()) image_ = OpenImage(environment, policy_.image, inherited.image);
  PlanFolders();
  if (image_.dev_container) {
    // The file may refer to these.
    for (const auto& [name, value] : policy_.env) image_.env[name] = value;
    image_.env.insert({{"HOME", guest::kHome}, {"PATH", kSystemPath}});
    image_.dev_container->AddVariables(GuestWorkspace(policy_), image_.env);
  }
  if (command_.empty() && may_idle) command_ = {guest::kInit, "idle"};
  if (command_.empty() && policy_.agent.empty()) command_ = image_.command;
  if (command_.empty() && policy_.agent.empty())
    Fail("give the command after --, such as: cordon run -- sh -c 'id; env'");
  if (!policy_.agent.empty()) {
    agent_ = FindAgent(environment, policy_.agent);
    if (command_.empty()) command_ = {policy_.agent};
  }
  if (!policy_.agent.empty() && command_.front().starts_with('-')) {
    Fail("the command starts with the program's name: -- {} {}", policy_.agent, ShellWords(command_));
  }
  WarnOfBareKeys(environment, policy_);
  for (const auto& line : PolicyWarnings(policy_)) environment.Notify(line);
  for (auto& [name, llm] : policy_.llm) BrokerLlm(name, llm);
  for (GitPolicy& git : policy_.git) BrokerGit(git);
  packages_ = AllowRegistries(environment, policy_, image_.root);
  for (AllowRule& rule : policy_.allow) BrokerApi(rule);
  BrokerAuthorizer(policy_.authorize);
  if (policy_.Brings()) Bring();
  if (agent_) {
    install_ = FindInstall(environment, *agent_, policy_);
    policy_.mounts.insert(policy_.mounts.end(), install_.mounts.begin(), install_.mounts.end());
  }
  if (!policy_.llm.empty() && !policy_.prices.empty()) secrets_.prices = LoadPrices(policy_.prices);
  secrets_.route = CallersRoute(environment);
  TrustRegistries(secrets_.route, policy_, packages_.certificate_files);
}

void RunPlan::PlanFolders() {
  const fs::path workspace = policy_.workspace.path;
  std::vector<fs::path> writable;
  if (!workspace.empty()) writable.push_back(workspace);
  for (const Mount& mount : policy_.mounts) {
    if (mount.writable) writable.push_back(fs::weakly_canonical(mount.source));
  }
  for (const fs::path& inner : writable) {
    if (!policy_.workspace.allow_home) RefuseHome(environment_, inner);
    if (std::ranges::count_if(writable, [&](const fs::path& outer) { return IsWithin(inner, outer); }) > 1)
      Fail("{} lies in another folder that the run can write to; give each once", inner.native());
  }
  if (workspace.empty()) return;
  linked_ = FindLinkedRepository(environment_, workspace);
  for (const fs::path& objects :
       BorrowedObjects(environment_, linked_ ? linked_->common : workspace / ".git")) {
    // Where the sandbox needs the path for itself, git inside says what it misses.
    if (IsWithin(objects, workspace) ||
        GuestWorkspace({.workspace = {objects}, .mounts = policy_.mounts}) != objects ||
        IsWithin(objects, "/usr"))
      continue;
    policy_.mounts.push_back({objects, objects});
    environment_.Notify(
        fmt::format("showing {}, read-only, as the repository borrows its objects", objects.native()));
  }
}

void RunPlan::Bring() {
  std::map<std::string, std::string> placeholders;
  for (const Credential& credential : secrets_.allow) placeholders[credential.secret] = credential.token;
  for (const auto& [name, credential] : secrets_.llm) placeholders[credential.key.secret] = credential.token;
  for (const std::string& secret : secrets_.git) placeholders.try_emplace(secret, "withheld-by-cordon");
  std::erase_if(placeholders, [](const auto& entry) { return entry.first.size() < kShortestSecret; });
  belongings_ = Belongings(environment_, policy_, agent_, Scrubber(std::move(placeholders)));

  const std::vector<Mount>& shown = belongings_.shown();
  policy_.mounts.insert(policy_.mounts.begin(), shown.begin(), shown.end());
  users_mounts_ += shown.size();
  std::ranges::copy(belongings_.toolchains().mounts, std::back_inserter(policy_.mounts));
}

std::string RunPlan::SearchPath() const {
  const std::string own = fmt::format("{}/.local/bin", guest::kHome);
  // The agent itself must still be found.
  if (policy_.env.contains("PATH")) return policy_.env.at("PATH") + (agent_ ? ":" + own : "");
  if (image_.env.contains("PATH")) return fmt::format("{}:{}", own, image_.env.at("PATH"));
  std::vector<std::string> folders = belongings_.toolchains().path;
  folders.insert(folders.begin(), own);
  for (const std::string_view usual : Split(kSystemPath, ':')) {
    if (std::ranges::count(folders, usual) == 0) folders.emplace_back(usual);
  }
  return Join(folders, ":");
}

// One variable may stand for a secret at several hosts.
const std::string& RunPlan::TokenFor(const std::string& purpose, size_t bytes) {
  return tokens_.try_emplace(purpose, RandomHex(bytes)).first->second;
}

void RunPlan::BrokerLlm(const std::string& name, LlmPolicy& llm) {
  const LlmKey& key = (secrets_.llm[name] = WithToken(name, llm, ReadUpstreamKey(environment_, name, llm),
                                                      TokenFor("llm " + name, 32)))
                          .key;
  const std::string purpose = fmt::format("the {} key", name);
  if (IsAgentsLogin(llm.login)) RefuseIfVisible(policy_, LoginFile(environment_, llm.login));
  ScrubSource(llm.secret, key.secret, purpose);
  if (!key.signing_scope.empty()) ScrubSource(llm.secret, environment_.Get("AWS_SECRET_ACCESS_KEY"), purpose);
}

void RunPlan::BrokerGit(GitPolicy& git) {
  const std::string purpose = fmt::format("the secret for {}", git.url);
  std::string secret;
  if (git.github_app.empty()) {
    if (git.secret) secret = ReadKey(environment_, git.secret, purpose);
    secrets_.git.push_back(secret);
  } else {
    secret = app_keys_[secrets_.git.size()] = ReadSecret(environment_, git.secret, purpose);
    SignAppJwt(git.github_app, secret);  // To find a bad key now.
    secrets_.git.emplace_back();
  }
  ScrubSource(git.secret, secret, purpose);
}

void RunPlan::BrokerApi(AllowRule& rule) {
  Credential& credential = secrets_.allow.emplace_back();
  if (!rule.secret) return;
  const std::string purpose = fmt::format("the secret for {}", rule.host);
  credential = {"cordon_" + TokenFor(rule.placeholder, 24), ReadKey(environment_, rule.secret, purpose),
                rule.placeholder};
  ScrubSource(rule.secret, credential.secret, purpose);
}

void RunPlan::BrokerAuthorizer(AuthorizePolicy& authorize) {
  if (!authorize.secret) return;
  constexpr std::string_view kPurpose = "the policy engine's token";
  secrets_.authorize = ReadKey(environment_, authorize.secret, kPurpose);
  ScrubSource(authorize.secret, secrets_.authorize, kPurpose);
}

void RunPlan::ScrubSource(SecretSource& source, const std::string& secret, std::string_view purpose) const {
  if (!source.file.empty()) RefuseIfVisible(policy_, source.file);
  if (source.command.size() > 1) source.command.resize(1);
  if (!std::exchange(source.value, {}).empty()) source.file = "the package manager's configuration";

  const auto holds_it = [&](const std::string& text) {
    return secret.size() >= kShortestSecret && text.contains(secret);
  };
  for (const auto& [name, value] : policy_.env) {
    if (holds_it(value))
      Fail("the variable {} would give the agent {}; leave it out, as Cordon sets a token", name, purpose);
  }
  if (std::ranges::any_of(command_, holds_it)) {
    Fail("the command holds {}; put $VARIABLES in single quotes, so that they are expanded inside", purpose);
  }
}

Environment RunPlan::EnvironmentBesideRun() const {
  Environment beside = environment_;
  beside.tool_errors = kDevNull;  // The terminal is the agent's.
  if (!policy_.workspace.in_place) return beside;
  std::vector<std::string> folders;
  for (const std::string path = environment_.Get("PATH"); const std::string_view folder : Split(path, ':')) {
    std::error_code ignored;
    if (folder.starts_with('/') && !IsWithin(folder, policy_.workspace.path) &&
        !IsWithin(fs::weakly_canonical(folder, ignored), policy_.workspace.path))
      folders.emplace_back(folder);
  }
  beside.variables["PATH"] = Join(folders, ":");
  return beside;
}

void RunPlan::AdaptTo(const SavedMemory& memory) {
  RequireSameLayout(memory.layout, layout_);
  for (const Mount& mount : memory.mounts) {
    if (!fs::exists(mount.source))
      Fail(Code::kCannotRestore, "the saved programs had {}, which is gone", mount.source);
  }
  policy_.mounts = memory.mounts;
  users_mounts_ = memory.users_mounts;
  SharedFiles{&policy_.mounts, image_.root}.RequireUnchanged(memory.mapped_files);
}

void RunPlan::DescribeIn(SavedMemory& memory, std::string_view mapped_files) const {
  memory.command = command_;
  memory.tokens = tokens_;
  memory.layout = layout_;
  memory.mounts = policy_.mounts;
  memory.users_mounts = users_mounts_;
  memory.mapped_files = SharedFiles{&policy_.mounts, image_.root}.Stamp(mapped_files);
}

Fd RunPlan::OpenImageRoot() const {
  return policy_.image.empty() ? Fd() : Open(image_.root, O_RDONLY | O_DIRECTORY);
}

void RunPlan::AddProviders(const SandboxReady& sandbox, StartCommand& start) const {
  for (const auto& [name, credential] : secrets_.llm) {
    llm::Placeholders inside = PlaceholdersFor(name, policy_.llm.at(name), credential, sandbox.gateway_url);
    const std::string key_variable =
        llm::KeyVariable(name, ProviderOf(name, policy_.llm.at(name)), {.variable = credential.key.variable});
    if (agent_ && name == agent_->UpstreamIn(policy_)) agent_->SetUpHome(name, inside, key_variable, start);
    // The user's own value of a variable stands, unless it would take the place of the token or the door.
    for (const auto& [variable, value] : inside.variables) {
      const bool is_essential = variable == key_variable || value.starts_with(inside.url);
      if (is_essential || !start.env.contains(variable)) start.env[variable] = value;
    }
    start.home_files.merge(inside.home_files);
  }
}

void RunPlan::AddPackageSettings(StartCommand& start) const {
  PackageSettings packages = packages_;
  for (const Credential& credential : secrets_.allow) {
    if (credential.variable.empty()) continue;
    start.env[credential.variable] = credential.token;
    for (auto* texts : {&packages.env, &packages.home_files}) {
      for (auto& [name, text] : *texts)
        text = Replaced(text, fmt::format("${{{}}}", credential.variable), credential.token);
    }
  }
  start.env.merge(packages.env);
  start.home_files.merge(packages.home_files);
}

StartCommand RunPlan::CommandFor(const SandboxReady& sandbox, const Folder* home) const {
  StartCommand start{.argv = command_, .env = policy_.env, .folder = GuestWorkspace(policy_)};
  // The image's own command may be named from the image's own folder.
  if (command_ == image_.command && image_.folder.starts_with('/')) start.folder = image_.folder;
  if (!policy_.workdir.empty()) start.folder = fs::path(start.folder) / policy_.workdir;
  start.env["PATH"] = SearchPath();
  belongings_.AddTo(start);
  start.env.insert({
      {"HOME", guest::kHome},
      {"USER", policy_.root ? "root" : guest::kUser},
      {"CORDON_RUN", sandbox.id},
      {"CORDON_GATEWAY", sandbox.gateway_url},
  });
  if (policy_.root) {
    // Root's tar would give files to their old owners, which a workspace cannot hold. Claude Code skips its
    // prompts as root only in a sandbox.
    start.env.insert({{"TAR_OPTIONS", "--no-same-owner"}, {"IS_SANDBOX", "1"}});
  }
  start.env.insert(image_.env.begin(), image_.env.end());
  start.env.insert({{"SHELL", policy_.image.empty() ? "/bin/bash" : "/bin/sh"}, {"LANG", "C.UTF-8"}});
  AddProviders(sandbox, start);
  if (agent_ && agent_->providers.empty()) agent_->SetUpHome("", {}, "", start);
  if (agent_ && home) MergeHomeSettings(*agent_, *home, start);
  if (!policy_.git.empty()) {
    start.home_files[".config/git/config"] = GitConfig(policy_, sandbox.gateway_url);
    start.env.try_emplace("GIT_SSH_COMMAND",
                          GitSshCommand(sandbox.gateway_url));  // It beats a repository's own setting.
  }
  AddPackageSettings(start);
  InstallTrust(start, secrets_.route, sandbox.authority,
               !policy_.image.empty());  // With no rule too, as a grant may come.
  // This one beats a project's own `cafile`, which would leave out the run's CA.
  if (std::ranges::any_of(policy_.allow, &AllowRule::Intercepts))
    start.env.try_emplace("npm_config_cafile", start.env.at("SSL_CERT_FILE"));
  for (const auto& [name, path] : install_.programs) start.home_links[".local/bin/" + name] = path;
  if (agent_ && start.argv.front() == agent_->name) agent_->SetProgram(install_.program, start);
  if (image_.dev_container)
    start.argv = image_.dev_container->AfterSetUp(start.argv, GuestWorkspace(policy_), image_.env);
  return start;
}

}  // namespace cordon::client
