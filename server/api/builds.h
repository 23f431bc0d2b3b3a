#pragma once

#include "server/api/uploads.h"
#include "server/sandboxes/sandboxes.h"
#include "server/sandboxes/templates.h"

namespace cordon::server {

struct BuildStep {
  std::string type;  // RUN, COPY, ENV, WORKDIR or USER.
  std::vector<std::string> arguments;
  std::string files;  // The hash of a COPY's upload.
};

struct BuildPlan {
  Template base;
  std::vector<BuildStep> steps;
  std::string start_command;
  std::string ready_command;
};

// A build lasts no longer than the server. Its template does.
struct Build {
  Template result;
  std::string status = "waiting";  // Then building, and ready or error.
  std::string step = "base";
  std::string failure;
  json::array log;
  size_t log_bytes = 0;
  int64_t touched_ms = NowMs();

  void Log(const std::string& message);
};

// Runs the steps of the SDK's template builder in a sandbox, and takes a snapshot of that.
class Builds {
 public:
  Builds(Executor executor, Sandboxes& sandboxes, Templates& templates, const fs::path& state,
         Cluster* cluster);

  const std::map<std::string, std::shared_ptr<Build>>& all() const { return builds_; }

  void Add(Template result);
  // Throws unless it is the tenant's.
  std::shared_ptr<Build> Find(const Tenant& tenant, const std::string& id, const std::string& build) const;
  void Start(TenantPtr tenant, std::shared_ptr<Build> build, BuildPlan plan);

  const Uploads& uploads() const { return uploads_; }
  Task<> ForgetOld();

 private:
  Task<> Conduct(TenantPtr tenant, std::shared_ptr<Build> build, BuildPlan plan);
  Task<> TakeSteps(Build& build, const BuildPlan& plan, SandboxRecord& sandbox);
  Task<> TakeStep(Build& build, const BuildStep& step, SandboxRecord& sandbox);
  Task<> AwaitReady(const BuildPlan& plan, const SandboxRecord& sandbox);

  Executor executor_;
  Sandboxes* sandboxes_;
  Templates* templates_;
  Cluster* cluster_;
  Uploads uploads_;
  std::map<std::string, std::shared_ptr<Build>> builds_;
};

}  // namespace cordon::server
