#pragma once

#include "server/sandboxes/sandboxes.h"
#include "server/sandboxes/templates.h"

namespace cordon::server {

// One MCP client's sandbox, as tools. No tool takes a policy, or applies anything.
class McpSession {
 public:
  McpSession(Sandboxes& sandboxes, Templates& templates, TenantPtr tenant, SandboxPtr sandbox)
      : sandboxes_(&sandboxes),
        templates_(&templates),
        tenant_(std::move(tenant)),
        own_(std::move(sandbox)) {}

  // Takes one message of JSON-RPC. Null for one that needs no answer.
  Task<json::value> Answer(json::value message);

 private:
  SandboxPtr Named(const std::string& id) const;
  Task<json::value> CallTool(const json::value& parameters);
  Task<std::string> UseTool(std::string name, const json::value& arguments);
  Task<std::string> RunScript(const Sandbox& sandbox, const json::value& arguments);
  Task<std::string> ReadText(const Sandbox& sandbox, std::string path);
  Task<std::string> WriteText(const Sandbox& sandbox, std::string path, std::string text);
  Task<std::string> EditText(const Sandbox& sandbox, const json::value& arguments);
  Task<std::string> TakeSnapshot(SandboxPtr sandbox);
  // Returns its id.
  std::string Announce(const Sandbox& copy) const;
  Task<std::string> MakeFork(SandboxPtr sandbox, std::string snapshot);

  Sandboxes* sandboxes_;
  Templates* templates_;
  TenantPtr tenant_;
  SandboxPtr own_;
};

// Serves one client on these descriptors, until it closes the first. `policy` is the user's own flags.
Task<> ServeMcp(Instance instance, const client::Environment& environment, client::PolicyLayer policy,
                int input, int output);

}  // namespace cordon::server
