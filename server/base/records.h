// What the server stores of sandboxes and templates.
#pragma once

#include <algorithm>
#include <map>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "server/base/narrowing.h"

namespace cordon::server {

// All that a sandbox takes from its template, and passes on to its snapshots and forks.
struct Setup {
  std::string image;
  Narrowing narrowing;
  std::map<std::string, std::string> volumes;  // Their ids, by the path inside.
  std::map<std::string, std::string> variables;
  std::string user;
  std::string folder;
  std::string start_command;  // For a start without memory.
};
CORDON_FIELDS(Setup, image, narrowing, volumes, variables, user, folder, start_command)

// One build of a template, or a snapshot. Both are a snapshot of Cordon's, under its `build`.
struct Template {
  static constexpr const char* kSnapshotPrefix = "served-";

  std::string id;  // The same for all builds of one name.
  std::string build;
  std::string key_id;
  std::string name;
  std::vector<std::string> tags;
  std::string sandbox;  // If it is a snapshot of one.
  int64_t created_ms = 0;
  Setup setup;

  // Empty for one of the key's own, which is only an image.
  std::string Snapshot() const { return build.empty() ? "" : kSnapshotPrefix + build; }
};
CORDON_FORMAT(Template, ("server.template", 1, true), id, build, key_id, name, tags, sandbox, created_ms,
              setup)

enum class State : uint8_t { kRunning, kPaused, kEnded };
constexpr auto NamesOf(State /*tag*/) { return std::array{"running", "paused", "ended"}; }

// With no dash, as it is part of a host name.
inline constexpr size_t kSandboxIdSize = 33;
inline std::string NewSandboxId() { return "s" + RandomHex(kSandboxIdSize / 2); }

struct SandboxRecord {
  std::string id;  // Also the name of each of its runs.
  std::string key_id;
  std::string run;  // The latest.
  State state = State::kRunning;
  std::string template_id;
  std::string template_name;
  Setup setup;
  std::map<std::string, std::string> metadata;
  int64_t started_ms = 0;
  int64_t end_ms = 0;
  uint64_t timeout_ms = 0;  // As it was first asked for.
  bool pauses_on_timeout = false;
  bool resumes_on_traffic = false;
  bool timeout_keeps_memory = true;
  std::optional<bool> pause_keeps_memory;  // Unset if it was the time limit that paused it.
  bool allows_public_traffic = true;
  bool is_for_build = false;
  std::string masked_host;  // The Host that its ports see, with ${PORT}.
  std::string mcp_session;  // The same for an MCP client's sandbox and its copies.
  // It is the server that paused it, to move or change it. So it is to go on, and `end_ms` still holds.
  bool is_interrupted = false;

  bool WaitsToGoOn() const { return state == State::kPaused && is_interrupted; }
  uint64_t TimeLeftMs() const { return std::max<int64_t>(end_ms - NowMs(), 1); }
};
CORDON_FORMAT(SandboxRecord, ("server.sandbox", 1, true), id, key_id, run, state, template_id, template_name,
              setup, metadata, started_ms, end_ms, timeout_ms, pauses_on_timeout, resumes_on_traffic,
              timeout_keeps_memory, pause_keeps_memory, allows_public_traffic, is_for_build, masked_host,
              mcp_session, is_interrupted)

}  // namespace cordon::server
