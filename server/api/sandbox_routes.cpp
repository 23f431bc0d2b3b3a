// E2B's calls for sandboxes.
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "client/runs/live_runs.h"
#include "common/base/text.h"
#include "common/policy/guest.h"
#include "server/api/api_call.h"
#include "server/api/requests.h"
#include "server/api/routing.h"

namespace cordon::server {
namespace {

// The SDKs choose their features by it.
constexpr const char* kEnvdVersion = "0.6.4";
constexpr uint64_t kMostForksAtOnce = 100;

Limits LimitsOf(const ApiCall& call, const SandboxRecord& record) {
  Policy policy{.limits = call.tenant->policy.limits};
  Narrowing{.memory = record.setup.narrowing.memory, .cpus = record.setup.narrowing.cpus}.ApplyTo(policy);
  return policy.limits;
}

int64_t ProcessorsOf(const Limits& limits) {
  return limits.cpus ? static_cast<int64_t>(std::ceil(*limits.cpus)) : sysconf(_SC_NPROCESSORS_ONLN);
}

json::object DescribeSandbox(const ApiCall& call, const SandboxRecord& record) {
  const Limits limits = LimitsOf(call, record);
  json::array mounts;
  for (const auto& [path, volume] : record.setup.volumes)
    mounts.push_back({{"name", call.service.volumes.NameOf(volume)}, {"path", path}});
  return {{"sandboxID", record.id},
          {"templateID", record.template_id},
          {"alias", record.template_name},
          {"clientID", "cordon"},
          {"envdVersion", kEnvdVersion},
          {"state", NameOf(record.state)},
          {"startedAt", FormatExactTime(record.started_ms)},
          {"endAt", FormatExactTime(record.end_ms)},
          {"cpuCount", ProcessorsOf(limits)},
          {"memoryMB", limits.memory / kMiB},
          {"diskSizeMB", limits.disk / kMiB},
          {"metadata", Encode(record.metadata)},
          {"volumeMounts", std::move(mounts)}};
}

// With its tokens.
json::object DescribeInFull(const ApiCall& call, const SandboxRecord& record) {
  const Service& service = call.service;
  const Narrowing& narrowing = record.setup.narrowing;
  std::vector<std::string> denied = narrowing.deny;
  if (narrowing.is_closed) denied.emplace_back("0.0.0.0/0");
  // A browser sends no header, so the token is part of a port's name. A wildcard certificate covers no such
  // name.
  const bool names_token =
      record.allows_public_traffic && !call.tenant->key.has_public_ports && !service.has_tls;
  json::object sandbox = DescribeSandbox(call, record);
  sandbox.insert({{"envdAccessToken", service.EnvdToken(record.id)},
                  {"trafficAccessToken", service.TrafficToken(record.id)},
                  {"domain", (names_token ? service.TrafficToken(record.id) + "." : "") + service.domain},
                  {"allowInternetAccess", !narrowing.is_closed}});
  sandbox["network"] = {{"allowOut", Encode(narrowing.allow)},
                        {"denyOut", Encode(denied)},
                        {"allowPublicTraffic", record.allows_public_traffic}};
  sandbox["lifecycle"] = {{"onTimeout", record.pauses_on_timeout ? "pause" : "kill"},
                          {"autoResume", record.resumes_on_traffic}};
  return sandbox;
}

std::map<std::string, std::string> ReadVolumeMounts(const ApiCall& call) {
  std::map<std::string, std::string> volumes;
  for (const json::value& mount : ItemsOf(Field(call.body, "volumeMounts"))) {
    const std::string path = ReadText(mount, "path");
    try {
      Validate(Cache{"volume", path});
    } catch (const Error& error) {
      Refuse(400, "{}", error.what());
    }
    const Volume& volume = call.service.volumes.Named(*call.tenant, ReadText(mount, "name"));
    if (std::ranges::any_of(
            volumes, [&](const auto& other) { return other.first == path || other.second == volume.id; }))
      Refuse(400, "a volume has one path in a sandbox, and a path has one volume");
    volumes[path] = volume.id;
    if (volumes.size() > 16) Refuse(400, "a sandbox may have 16 volumes");
  }
  return volumes;
}

Task<> CreateSandbox(ApiCall& call) {
  const std::string name = ReadText(call.body, "templateID");
  if (!name.empty() && name != "base") co_await call.service.templates.Reload();
  Template from = call.service.templates.Find(*call.tenant, name.empty() ? "base" : name);
  SandboxRecord wanted = ReadNewSandbox(call.body, *call.tenant, from.setup);
  if (auto volumes = ReadVolumeMounts(call); !volumes.empty()) wanted.setup.volumes = std::move(volumes);
  // One of a snapshot's may have been removed.
  for (const auto& [path, volume] : wanted.setup.volumes) call.service.volumes.WithId(*call.tenant, volume);
  // Only root can use a folder of the host's.
  const bool has_workspace = !call.tenant->policy.workspace.path.empty();
  if (Setup& setup = wanted.setup; setup.user.empty() && (has_workspace || !setup.volumes.empty())) {
    setup.user = "root";
    if (has_workspace) setup.folder = guest::kWork;
  }
  const SandboxPtr sandbox =
      co_await call.service.sandboxes.Create(call.tenant, std::move(wanted), std::move(from));
  co_await call.Respond(DescribeInFull(call, sandbox->record), 201);
}

// The filters of a list.
class ListFilter {
 public:
  explicit ListFilter(ApiCall& call)
      : template_(call.query["template"]),
        states_(call.exchange.request().Path().starts_with("/v2") ? call.query["state"] : "running"),
        started_after_(call.query["startedAfter"].empty() ? 0 : ReadTime(call.query["startedAfter"])) {
    for (const auto& [name, value] : ParseQuery(call.query["metadata"]))
      metadata_[PercentDecoded(name)] = PercentDecoded(value);
  }

  bool Takes(const SandboxRecord& record) const {
    return record.state != State::kEnded && record.started_ms >= started_after_ &&
           (states_.empty() || states_.contains(NameOf(record.state))) &&
           (template_.empty() || template_ == record.template_id || template_ == record.template_name) &&
           std::ranges::includes(record.metadata, metadata_);
  }

 private:
  std::string template_;
  std::string states_;
  int64_t started_after_;
  std::map<std::string, std::string> metadata_;
};

Task<> ListSandboxes(ApiCall& call) {
  const ListFilter filter(call);
  const bool ascends = call.query["order"] == "asc";
  std::map<std::string, PageItem> items;  // By the id, as one that is moving can show twice.
  const auto add = [&](const SandboxRecord& record) {
    if (record.key_id != call.tenant->key.id || !filter.Takes(record)) return;
    items[record.id] = {CursorOf(record.started_ms, record.id, ascends),
                        [&] { return DescribeSandbox(call, record); }};
  };
  json::array elsewhere;
  if (Cluster* cluster = call.service.cluster.get(); cluster && !call.is_from_node) {
    call.PageLimit();
    elsewhere = co_await GatherFromOthers(*cluster, call.exchange.request());
    co_await cluster->TryToSync();
    for (const auto& [id, record] : cluster->shelved()) add(record);
  }
  for (const json::value& sandbox : elsewhere) {
    const std::string id = ReadText(sandbox, "sandboxID");
    items[id] = {CursorOf(ReadTime(ReadText(sandbox, "startedAt")), id, ascends), [&] { return sandbox; }};
  }
  for (const auto& [id, sandbox] : call.service.sandboxes.all()) add(sandbox->record);
  std::vector<PageItem> page;
  page.reserve(items.size());
  for (auto& [id, item] : items) page.push_back(std::move(item));
  co_await call.RespondWithPage(std::move(page));
}

Task<> GetSandbox(ApiCall& call) {
  if (const SandboxPtr sandbox = call.sandbox(); NowMs() >= sandbox->record.end_ms)
    co_await call.service.sandboxes.Refresh(sandbox);
  co_await call.Respond(DescribeInFull(call, call.sandbox()->record));
}

Task<> KillSandbox(ApiCall& call) {
  co_await call.service.sandboxes.Kill(call.sandbox());
  co_await call.RespondEmpty();
}

Task<> SetSandboxTimeout(ApiCall& call) {
  co_await call.service.sandboxes.SetTimeout(call.sandbox(), ReadTimeout(call.body, *call.tenant));
  co_await call.RespondEmpty();
}

Task<> PauseSandbox(ApiCall& call) {
  const SandboxPtr sandbox = call.sandbox();
  RefuseOtherFields(call.body, "memory");

  const bool has_paused =
      co_await call.service.sandboxes.Pause(sandbox, ReadFlag(call.body, "memory").value_or(true));
  if (!has_paused) Refuse(409, "sandbox {} is already paused", call.parameters[0]);
  co_await call.RespondEmpty();
}

Task<> ConnectToSandbox(ApiCall& call) {
  const SandboxPtr sandbox = call.sandbox();
  RefuseOtherFields(call.body, "timeout memory autoPause");
  // Older SDKs send false whatever the sandbox has.
  if (ReadFlag(call.body, "autoPause") == true && !sandbox->record.pauses_on_timeout)
    Refuse(501, "autoPause can be chosen only when a sandbox is created");
  const uint64_t timeout_ms = ReadTimeout(call.body, *call.tenant);
  const bool has_resumed = co_await call.service.sandboxes.Resume(
      call.tenant, sandbox, timeout_ms, ReadFlag(call.body, "memory").value_or(true));
  if (!has_resumed && std::cmp_greater(NowMs() + timeout_ms, sandbox->record.end_ms))
    co_await call.service.sandboxes.SetTimeout(sandbox, timeout_ms);
  co_await call.Respond(DescribeInFull(call, sandbox->record), has_resumed ? 201 : 200);
}

json::value DescribeFork(const ApiCall& call, const Sandboxes::Forked& forked) {
  if (const auto* copy = std::get_if<SandboxPtr>(&forked))
    return {{"sandbox", DescribeInFull(call, (*copy)->record)}};
  const auto& failure = std::get<Failure>(forked);
  return {{"error", {{"code", std::stoi(failure.facts.at("status"))}, {"message", failure.message}}}};
}

Task<> ForkSandbox(ApiCall& call) {
  const SandboxPtr parent = call.sandbox();
  RefuseOtherFields(call.body, "count timeout");
  const uint64_t count = ReadCount(call.body, "count").value_or(1);
  if (count == 0 || count > kMostForksAtOnce) Refuse(400, "count must be from 1 to {}", kMostForksAtOnce);
  const auto forks =
      co_await call.service.sandboxes.Fork(call.tenant, parent, count, ReadTimeout(call.body, *call.tenant));
  json::array results;
  for (const Sandboxes::Forked& forked : forks) results.push_back(DescribeFork(call, forked));
  co_await call.Respond(results, 201);
}

Task<> UpdateNetwork(ApiCall& call) {
  const SandboxPtr sandbox = call.sandbox();
  RefuseOtherFields(call.body, "allowOut denyOut allow_internet_access");
  Narrowing narrowing = ReadNetwork(call.body, ReadFlag(call.body, "allow_internet_access"), *call.tenant,
                                    sandbox->record.setup.narrowing);
  co_await call.service.sandboxes.Narrow(call.tenant, sandbox, std::move(narrowing));
  co_await call.RespondEmpty();
}

json::value DescribeSample(const Limits& limits, const RunStatus& before, const RunStatus& after,
                           Clock::duration between, const json::value& disk) {
  const auto elapsed_us = static_cast<double>(between / std::chrono::microseconds(1));
  const auto processors = ProcessorsOf(limits);
  return {{"timestamp", FormatTime(NowMs())},
          {"timestampUnix", NowMs() / 1000},
          {"cpuCount", processors},
          {"cpuUsedPct", 100 * static_cast<double>(after.cpu_us - before.cpu_us) / elapsed_us /
                             static_cast<double>(processors)},
          {"memUsed", after.memory},
          {"memTotal", limits.memory},
          {"memCache", 0},
          {"diskUsed", CountOf(Field(disk, "disk_used")).value_or(0)},
          {"diskTotal", CountOf(Field(disk, "disk_total")).value_or(0)}};
}

// One sample, of this moment. No history is kept.
Task<> MeasureSandbox(ApiCall& call) {
  const SandboxRecord record = call.sandbox()->record;
  Sandboxes& sandboxes = call.service.sandboxes;
  const uint64_t now = NowMs() / 1000;
  json::array samples;
  if (record.state == State::kRunning && call.QueryCount("start").value_or(0) <= now + 1 &&
      call.QueryCount("end").value_or(now) >= now - 1) {
    const json::value disk = co_await sandboxes.links().AskEnvd(record.run, "GET", "/metrics");
    const auto began = Clock::now();
    const auto before = co_await client::ListLiveRuns(sandboxes.instance(), true, record.run);
    co_await Sleep(std::chrono::milliseconds(100));
    const auto after = co_await client::ListLiveRuns(sandboxes.instance(), true, record.run);
    if (before.at(0).status && after.at(0).status) {
      samples.push_back(DescribeSample(LimitsOf(call, record), *before[0].status, *after[0].status,
                                       Clock::now() - began, disk));
    }
  }
  co_await call.Respond(samples);
}

constexpr auto kSandboxRoutes = std::to_array<ApiRoute>({
    {"POST /sandboxes", CreateSandbox},
    {"POST /v2/sandboxes", CreateSandbox},
    {"GET /sandboxes", ListSandboxes},
    {"GET /v2/sandboxes", ListSandboxes},
    {"GET /sandboxes/*", GetSandbox},
    {"DELETE /sandboxes/*", KillSandbox},
    {"POST /sandboxes/*/timeout", SetSandboxTimeout},
    {"POST /sandboxes/*/pause", PauseSandbox},
    {"POST /sandboxes/*/resume", ConnectToSandbox},
    {"POST /sandboxes/*/connect", ConnectToSandbox},
    {"POST /v2/sandboxes/*/connect", ConnectToSandbox},
    {"POST /sandboxes/*/fork", ForkSandbox},
    {"PUT /sandboxes/*/network", UpdateNetwork},
    {"GET /sandboxes/*/metrics", MeasureSandbox},
});

}  // namespace

std::span<const ApiRoute> SandboxRoutes() { return kSandboxRoutes; }

}  // namespace cordon::server
