#include "common/protocol/document.h"

#include <algorithm>

#include <boost/json/parse.hpp>

namespace cordon {
namespace {

// A type that release 0.1 stored, or that its live runs send and receive.
struct Version1Type {
  std::string_view old_name;
  std::string_view name;
  // For those that we send: its reader takes exactly these fields. The values stand in for absent ones, and
  // an object in a list has the fields of each item.
  std::string_view fields;
};

constexpr auto kVersion1Types = std::to_array<Version1Type>({
    // Stored.
    {"cordon::Changes", "changes"},
    {"cordon::Unsettled", "uncaptured_changes"},
    {"cordon::Wiring", "lease"},
    {"cordon::RunInfo", "live_run"},
    // Replies.
    {"cordon::Ok", "ok", "{}"},
    {"cordon::Failure", "failure", R"({"message":""})"},
    {"cordon::Document", "text"},
    // With the netplane.
    {"cordon::LeaseResume", "lease.resume"},
    {"cordon::DropsQuery", "lease.drops_query"},
    {"cordon::Drops", "lease.drops", R"({"by_reason":{}})"},
    {"cordon::Tripped", "lease.tripped", "{}"},
    {"cordon::PacketDropped", "lease.packet_dropped", R"({"reason":"","protocol":"","address":"","port":0})"},
    // With a run's control socket.
    {"cordon::StopRun", "run.stop", R"({"cause":""})"},
    {"cordon::KillRequest", "control.signal", R"({"run":"","signal":0})"},
    {"cordon::ListRequest", "control.status_query", R"({"with_status":true})"},
    {"cordon::RunStatus", "control.status"},
    {"cordon::ExecRequest", "control.exec", R"({"run":"","program":"","terminal":false})"},
    {"cordon::ExecReady", "control.exec_ready"},
    {"cordon::Splice", "run.splice", R"({"run":"","port":0})"},
    {"cordon::Grant", "control.grant",
     R"({"run":"","number":0,"push":[],"dollars":0,"once":false,"until_ms":null,"revoked":false,
         "allow":[{"host":"","ports":[],"is_private":false,"methods":[],"paths":[],"secret":{},"placeholder":"",
                   "header":"","ask":false,"ask_timeout_ms":0,"uses":null,"from_ms":null,"until_ms":null,"origin":""}]})"},
    // With its init.
    {"cordon::StartCommand", "command.start",
     R"({"argv":[],"env":{},"home_files":{},"home_links":{},"streams":[],"folder":""})"},
    {"cordon::SignalCommand", "command.signal", R"({"signal":0,"whole_group":false})"},
    {"cordon::CommandSuspended", "command.suspended"},
    {"cordon::CommandExited", "command.exited"},
});

Document FromVersion1(json::array& pair) {
  const auto* type = std::ranges::find(kVersion1Types, TextOf(pair.at(0)), &Version1Type::old_name);
  return {std::string(type == kVersion1Types.end() ? "" : type->name), 1, std::move(pair.at(1)),
          Framing::kVersion1};
}

json::value WithFieldsOf(json::value fields, const json::value& given) {
  for (auto& field : fields.as_object()) {
    const json::value* value = given.as_object().if_contains(field.key());
    if (!value) continue;
    if (ItemsOf(field.value()).empty()) {
      field.value() = *value;
      continue;
    }
    json::array items;
    for (const json::value& item : ItemsOf(*value)) items.push_back(WithFieldsOf(field.value().at(0), item));
    field.value() = std::move(items);
  }
  return fields;
}

json::value ToVersion1(const Document& document) {
  const auto* type = std::ranges::find(kVersion1Types, document.type, &Version1Type::name);
  if (type == kVersion1Types.end() || type->fields.empty())
    Fail(Code::kProtocolError, "a run that an earlier Cordon started does not take {}", document.type);
  return json::array{type->old_name, WithFieldsOf(ParseJson(type->fields), document.body)};
}

}  // namespace

Document Document::Parse(std::string_view bytes) {
  json::parse_options options;
  options.allow_invalid_utf8 = true;  // Arguments and paths are bytes.
  json::error_code error;
  json::value parsed = json::parse(bytes, error, {}, options);
  if (auto* pair = parsed.if_array(); pair && pair->size() == 2) return FromVersion1(*pair);
  if (!Field(parsed, "body").is_object()) Fail(Code::kProtocolError, "it is damaged, or is not Cordon's");
  return {std::string(TextOf(Field(parsed, "type"))), CountOf(Field(parsed, "version")).value_or(0),
          std::move(parsed.as_object()["body"])};
}

std::string Document::Serialize() && {
  if (framing == Framing::kVersion1) return ToJson(ToVersion1(*this));
  json::object envelope = {{"type", type}, {"version", version}};
  envelope.emplace("body", std::move(body));
  return ToJson(std::move(envelope));
}

void Document::Read(const Format& format, const std::function<void(UnknownFields)>& decode) const {
  if (type != format.name) Fail(Code::kProtocolError, "it is not a {}", format.name);
  if (version > format.version) {
    Fail(Code::kLaterVersion, "a later Cordon wrote version {} of {}, and this one reads version {}", version,
         format.name, format.version);
  }
  try {
    decode(format.restricts ? UnknownFields::kRefusedIfSet : UnknownFields::kIgnored);
  } catch (const Error&) {
    throw;
  } catch (const std::exception&) {
    Fail(Code::kProtocolError, "a field of {} has the wrong type", format.name);
  }
}

}  // namespace cordon
