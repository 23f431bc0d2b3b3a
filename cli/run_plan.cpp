#include "cli/run_plan.h"

#include <algorithm>

#include "cli/output.h"
#include "cli/providers.h"
#include "cli/secrets.h"
#include "common/error.h"
#include "common/files.h"
#include "common/guest.h"
#include "common/text.h"

namespace cordon::cli {
namespace {

std::string TrustedCertificates() {
  const std::string file = Environment("SSL_CERT_FILE");
  if (file.empty()) return {};
  std::string pem = fs::exists(file) ? ReadFile(file, 8 * kMiB) : "";
  if (!pem.contains("-----BEGIN CERTIFICATE-----"))
    Fail("SSL_CERT_FILE names {}, which holds no PEM certificate", file);
  return pem;
}

void RefuseIfVisible(const Policy& policy, const fs::path& secret_file) {
  std::vector<std::string> shown = {"/usr", policy.workspace.path};
  for (const Mount& mount : policy.mounts) shown.push_back(mount.source);
  const fs::path file = fs::weakly_canonical(secret_file);
  for (const auto& path : shown) {
    if (!path.empty() && IsWithin(file, fs::weakly_canonical(path))) {
      Fail("the agent could read the secret in {}; move it out of {}", file.native(),
           fs::weakly_canonical(path).native());
    }
  }
}

}  // namespace

RunPlan::RunPlan(Policy policy, std::vector<std::string> command)
    : policy_(std::move(policy)), command_(std::move(command)) {
  if (command_.empty() && policy_.agent.empty())
    Fail("give the command after --, such as: cordon run -- sh -c 'id; env'");
  if (!policy_.agent.empty()) {
    install_ = FindInstall(FindAgent(policy_.agent));
    policy_.mounts.insert(policy_.mounts.end(), install_.mounts.begin(), install_.mounts.end());
    if (command_.empty()) command_ = {policy_.agent};
  }
  for (auto& [name, llm] : policy_.llm) {
    secrets_.llm[name] = Broker(llm.secret, fmt::format("the {} key", name), FindProvider(name).token_prefix);
  }
  if (!secrets_.llm.empty()) secrets_.trusted_certificates = TrustedCertificates();
}

Credential RunPlan::Broker(SecretSource& source, std::string_view purpose, std::string_view token_prefix) {
  Credential credential{fmt::format("{}{}", token_prefix, RandomHex(32)), ReadKey(source, purpose)};
  if (!source.file.empty()) RefuseIfVisible(policy_, source.file);
  if (source.command.size() > 1) source.command.resize(1);

  const auto holds_it = [&](const std::string& text) {
    return credential.secret.size() >= kShortestSecret && text.contains(credential.secret);
  };
  for (const auto& [name, value] : policy_.env) {
    if (holds_it(value))
      Fail("the variable {} would give the agent {}; leave it out, as Cordon sets a token", name, purpose);
  }
  if (std::ranges::any_of(command_, holds_it)) {
    Fail("the command holds {}; put $VARIABLES in single quotes, so that they are expanded inside", purpose);
  }
  return credential;
}

std::vector<Fd> RunPlan::OpenHostPaths() const {
  std::vector<Fd> opened;
  for (const Mount& mount : policy_.mounts) opened.push_back(Open(mount.source, O_PATH));
  if (!policy_.workspace.path.empty()) opened.push_back(Open(policy_.workspace.path, O_RDONLY | O_DIRECTORY));
  return opened;
}

StartCommand RunPlan::Start(const SandboxReady& sandbox, bool has_terminal) const {
  StartCommand start{.argv = command_, .env = policy_.env};
  start.env.insert({
      {"PATH", fmt::format("{}/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
                           guest::kHome)},
      {"HOME", guest::kHome},
      {"USER", guest::kUser},
      {"SHELL", "/bin/bash"},
      {"LANG", "C.UTF-8"},
      {"CORDON_RUN", sandbox.id},
      {"CORDON_GATEWAY", sandbox.gateway_url},
  });
  for (const char* name : {"TERM", "COLORTERM"}) {
    if (has_terminal && !Environment(name).empty()) start.env.try_emplace(name, Environment(name));
  }
  for (const auto& [name, credential] : secrets_.llm) {
    const Provider& provider = FindProvider(name);
    start.env[provider.key_variable] = credential.token;
    start.env[provider.url_variable] = fmt::format("{}/{}", sandbox.gateway_url, name);
  }
  for (const auto& [name, path] : install_.programs) start.home_links[".local/bin/" + name] = path;
  if (!policy_.agent.empty()) FindAgent(policy_.agent).furnish_home(start);
  return start;
}

}  // namespace cordon::cli
