// E2B's calls for snapshots and templates.
#include <algorithm>

#include "common/base/text.h"
#include "server/api/api_call.h"
#include "server/api/requests.h"

namespace cordon::server {
namespace {

constexpr size_t kMostSteps = 1000;
constexpr size_t kMostTags = 100;

json::value NamesOfBuild(const Template& build) {
  json::array names;
  for (const std::string& tag : build.name.empty() ? std::vector<std::string>() : build.tags)
    names.emplace_back(build.name + ":" + tag);
  return names;
}

json::value DescribeSnapshot(const Template& build) {
  return {{"snapshotID", build.id + ":" + build.tags.front()}, {"names", NamesOfBuild(build)}};
}

json::value DescribeTemplate(const Template& build) {
  json::array aliases;
  aliases.emplace_back(build.name);
  return {{"templateID", build.id},
          {"buildID", build.build},
          {"public", false},
          {"names", NamesOfBuild(build)},
          {"aliases", std::move(aliases)},
          {"tags", Encode(build.tags)},
          {"createdAt", FormatExactTime(build.created_ms)}};
}

Task<> CreateSnapshot(ApiCall& call) {
  const SandboxPtr sandbox = call.sandbox();
  Template saved = call.service.templates.Draft(*call.tenant, ReadText(call.body, "name"));
  saved.sandbox = sandbox->record.id;
  saved.setup = sandbox->record.setup;
  const bool with_memory = ReadFlag(call.body, "memory").value_or(true);
  const auto saving = with_memory ? client::Saving::kMemory : client::Saving::kFiles;
  co_await call.service.templates.Create(*call.tenant, saved,
                                         call.service.sandboxes.Save(sandbox, saved.Snapshot(), saving));
  co_await call.Respond(DescribeSnapshot(saved), 201);
}

Task<> ListSnapshots(ApiCall& call) {
  const std::string& sandbox = call.query["sandboxID"];
  const std::string name = Lowercase(call.query["name"].substr(0, call.query["name"].find(':')));
  std::vector<PageItem> items;
  for (const Template& build : call.service.templates.Of(*call.tenant)) {
    if (!build.sandbox.empty() && (sandbox.empty() || sandbox == build.sandbox) &&
        (name.empty() || name == build.name || name == build.id)) {
      items.emplace_back(CursorOf(build.created_ms, build.build),
                         [build] { return DescribeSnapshot(build); });
    }
  }
  return call.RespondWithPage(std::move(items));
}

Task<> ListTemplates(ApiCall& call) {
  json::array templates;
  for (const Template& build : call.service.templates.Of(*call.tenant)) {
    if (build.sandbox.empty()) templates.push_back(DescribeTemplate(build));
  }
  return call.Respond(templates);
}

Task<> RemoveTemplate(ApiCall& call) {
  const bool was_there = co_await call.service.templates.Remove(*call.tenant, call.parameters[0]);
  if (!was_there) Refuse(404, "the template was not found");
  co_await call.RespondEmpty();
}

Task<> CheckAlias(ApiCall& call) {
  if (!call.service.templates.Has(*call.tenant, call.parameters[0]))
    Refuse(404, "the template was not found");
  return call.Respond({{"templateID", call.parameters[0]}, {"public", false}});
}

void AddTags(const json::value& body, Template& build) {
  for (const std::string& tag : ReadTexts(body, "tags")) {
    if (std::ranges::count(build.tags, tag) == 0) build.tags.push_back(CheckedLabel(tag));
    if (build.tags.size() > kMostTags) Refuse(400, "a build may have {} tags", kMostTags);
  }
}

Task<> RequestBuild(ApiCall& call) {
  const std::string name = ReadText(call.body, Field(call.body, "name").is_null() ? "alias" : "name");
  if (name.empty()) Refuse(400, "a template needs a name");
  if (call.service.cluster) call.service.cluster->RequireStaying();
  Template result = call.service.templates.Draft(*call.tenant, name);
  if (!name.contains(':') && !ReadTexts(call.body, "tags").empty()) result.tags.clear();
  AddTags(call.body, result);
  Narrowing& limits = result.setup.narrowing;
  if (const auto count = ReadCount(call.body, "cpuCount"))
    limits.cpus = static_cast<double>(std::clamp<uint64_t>(*count, 1, 1024));
  if (const auto size = ReadCount(call.body, "memoryMB")) {
    if (*size < 128 || *size > call.tenant->policy.limits.memory / kMiB)
      Refuse(400, "memoryMB must be from 128 to this key's {}", call.tenant->policy.limits.memory / kMiB);
    limits.memory = *size * kMiB;
  }
  call.service.builds.Add(result);
  co_await call.service.sandboxes.Announce();
  co_await call.Respond(DescribeTemplate(result), 202);
}

std::string UploadToken(const ApiCall& call, const std::string& key, const std::string& hash) {
  return call.service.signer.TokenFor("upload", key + "/" + hash);
}

Task<> OfferUpload(ApiCall& call) {
  const std::string& key = call.tenant->key.id;
  const std::string& hash = call.parameters[1];
  json::object offer;
  offer["present"] = co_await call.service.builds.uploads().Has(key, hash);
  offer["url"] =
      fmt::format("{}://{}/cordon/v1/uploads/{}/{}?token={}", call.service.has_tls ? "https" : "http",
                  call.exchange.request().headers.Get("host"), key, hash, UploadToken(call, key, hash));
  co_await call.Respond(offer, 201);
}

TenantPtr ByUploadToken(ApiCall& call) {
  const bool is_right =
      IsToken(call.query["token"], UploadToken(call, call.parameters[0], call.parameters[1]));
  return is_right ? call.service.keys.WithId(call.parameters[0]) : nullptr;
}

Task<> TakeUpload(ApiCall& call) {
  const Uploads& uploads = call.service.builds.uploads();
  const std::string& key = call.parameters[0];
  const uint64_t most = call.tenant->policy.limits.disk;
  const uint64_t used = co_await uploads.BytesOf(key);
  const Fd upload = uploads.MakeLocalFile();
  co_await call.ReceiveInto(*upload, most - std::min(most, used));
  co_await uploads.Store(key, call.parameters[1], *upload);
  co_await call.Respond(json::object());
}

Task<> StartBuild(ApiCall& call) {
  auto build = call.service.builds.Find(*call.tenant, call.parameters[0], call.parameters[1]);
  if (!Field(call.body, "fromImageRegistry").is_null())
    Refuse(501, "Cordon takes no registry's credentials from a request");
  BuildPlan plan{.start_command = ReadText(call.body, "startCmd"),
                 .ready_command = ReadText(call.body, "readyCmd")};
  if (const std::string image = ReadText(call.body, "fromImage"); !image.empty()) {
    plan.base.setup.image = Templates::ImageFor(*call.tenant, image);
  } else {
    plan.base = call.service.templates.Find(*call.tenant, ReadText(call.body, "fromTemplate"));
  }
  for (const json::value& step : ItemsOf(Field(call.body, "steps")))
    plan.steps.push_back({ReadText(step, "type"), ReadTexts(step, "args"), ReadText(step, "filesHash")});
  if (plan.steps.size() > kMostSteps) Refuse(400, "a template may have {} steps", kMostSteps);
  call.service.builds.Start(call.tenant, std::move(build), std::move(plan));
  return call.Respond(json::object(), 202);
}

Task<> ReportBuild(ApiCall& call) {
  const auto build = call.service.builds.Find(*call.tenant, call.parameters[0], call.parameters[1]);
  const auto skipped = static_cast<ptrdiff_t>(
      std::min<uint64_t>(call.QueryCount("logsOffset").value_or(0), build->log.size()));
  json::object status = {
      {"templateID", build->result.id}, {"buildID", build->result.build}, {"status", build->status}};
  status["logs"] = json::array();
  status["logEntries"] = json::array(build->log.begin() + skipped, build->log.end());
  if (!build->failure.empty()) status["reason"] = {{"message", build->failure}, {"step", build->step}};
  return call.Respond(status);
}

Task<> AssignTags(ApiCall& call) {
  Template build = call.service.templates.Find(*call.tenant, ReadText(call.body, "target"));
  if (build.build.empty()) Refuse(400, "only a template that was built can have tags");
  AddTags(call.body, build);
  co_await call.service.templates.Publish(build);
  json::object answer;
  answer["buildID"] = build.build;
  answer["tags"] = Field(call.body, "tags");
  co_await call.Respond(answer, 201);
}

Task<> RemoveTags(ApiCall& call) {
  const std::string name = CheckedLabel(ReadText(call.body, "name"));
  if (!call.service.templates.Has(*call.tenant, name)) Refuse(404, "the template was not found");
  const std::vector<std::string> tags = ReadTexts(call.body, "tags");
  if (tags.size() > kMostTags) Refuse(400, "a request may remove {} tags", kMostTags);
  for (const std::string& tag : tags)
    co_await call.service.templates.Remove(*call.tenant, name + ":" + CheckedLabel(tag));
  co_await call.RespondEmpty();
}

Task<> ListTags(ApiCall& call) {
  if (!call.service.templates.Has(*call.tenant, call.parameters[0]))
    Refuse(404, "the template was not found");
  json::array tags;
  for (const Template& build : call.service.templates.Of(*call.tenant)) {
    if (build.id != call.parameters[0] && build.name != call.parameters[0]) continue;
    for (const std::string& tag : build.tags) {
      tags.push_back(
          {{"tag", tag}, {"buildID", build.build}, {"createdAt", FormatExactTime(build.created_ms)}});
    }
  }
  return call.Respond(tags);
}

constexpr auto kTemplateRoutes = std::to_array<ApiRoute>({
    {"POST /sandboxes/*/snapshots", CreateSnapshot},
    {"GET /snapshots", ListSnapshots},
    {"GET /templates", ListTemplates},
    {"POST /templates/tags", AssignTags},
    {"DELETE /templates/tags", RemoveTags},
    {"GET /templates/aliases/*", CheckAlias},
    {"GET /templates/*/tags", ListTags},
    {"DELETE /templates/*", RemoveTemplate},
    {"POST /v3/templates", RequestBuild},
    {"GET /templates/*/files/*", OfferUpload},
    {"PUT /cordon/v1/uploads/*/*", TakeUpload, ByUploadToken, Body::kStreamed},
    {"POST /v2/templates/*/builds/*", StartBuild},
    {"GET /templates/*/builds/*/status", ReportBuild},
});

}  // namespace

std::span<const ApiRoute> TemplateRoutes() { return kTemplateRoutes; }

}  // namespace cordon::server
