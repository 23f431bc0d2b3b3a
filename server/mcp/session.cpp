#include "server/mcp/session.h"

#include <algorithm>

#include "client/git/git.h"
#include "common/base/text.h"
#include "server/base/api_error.h"
#include "server/sandboxes/review.h"

namespace cordon::server {
namespace {

constexpr std::string_view kMcpTools =
#include "tools.json.inc"
    ;
constexpr std::array<std::string_view, 4> kMcpVersions = {"2025-11-25", "2025-06-18", "2025-03-26",
                                                          "2024-11-05"};
constexpr size_t kLargestText = kMiB;

json::value RpcFailure(const json::value& id, int code, std::string_view message) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"error", {{"code", code}, {"message", message}}}};
}

json::value RpcResult(const json::value& id, json::value result) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"result", std::move(result)}};
}

json::value Greeting(const json::value& parameters) {
  const std::string_view asked = TextOf(Field(parameters, "protocolVersion"));
  json::object capabilities;
  capabilities["tools"] = json::object();
  return {{"protocolVersion", std::ranges::count(kMcpVersions, asked) > 0 ? asked : kMcpVersions.front()},
          {"capabilities", std::move(capabilities)},
          {"serverInfo", {{"name", "cordon"}, {"version", CORDON_VERSION}}}};
}

json::value ToolResult(const std::string& text, bool is_error) {
  json::array content;
  content.push_back({{"type", "text"}, {"text", text}});
  return {{"content", std::move(content)}, {"isError", is_error}};
}

std::string RequiredText(const json::value& arguments, const char* name) {
  if (!Field(arguments, name).is_string()) Refuse(400, "the argument {} must be a string", name);
  return std::string(TextOf(Field(arguments, name)));
}

CommandOrder ScriptFor(const Sandbox& sandbox, std::string_view script, const std::string& argument) {
  if (script.contains('\0') || argument.contains('\0')) Refuse(400, "a command or a path cannot hold a NUL");
  CommandOrder order{.exec = {sandbox.record.run, ShellCommand(script)}, .limit = std::chrono::minutes(2)};
  order.exec.command.push_back(argument);
  return order;
}

}  // namespace

// A model may use its own copies, and not every sandbox of the key.
SandboxPtr McpSession::Named(const std::string& id) const {
  SandboxPtr sandbox = sandboxes_->Find(*tenant_, id, true);
  if (sandbox->record.mcp_session != own_->record.mcp_session) Refuse(404, "sandbox {} was not found", id);
  return sandbox;
}

Task<std::string> McpSession::RunScript(const Sandbox& sandbox, const json::value& arguments) {
  CommandOrder order = ScriptFor(sandbox, RequiredText(arguments, "command"), "sh");
  order.exec.folder = TextOf(Field(arguments, "cwd"));
  if (const auto seconds = CountOf(Field(arguments, "timeout_seconds")))
    order.limit = std::chrono::seconds(std::clamp<uint64_t>(*seconds, 1, 3600));
  const Completed done = co_await sandboxes_->Run(std::move(order));
  const std::string lost =
      done.lost_bytes > 0 ? fmt::format("[{} left out]\n", Count(done.lost_bytes, "byte")) : "";
  if (!done.status) Refuse(408, "{}{}\n[killed, as its time ran out]", lost, done.output);
  co_return fmt::format("{}{}\n[exit status {}]", lost, done.output, *done.status);
}

Task<std::string> McpSession::ReadText(const Sandbox& sandbox, std::string path) {
  CommandOrder order = ScriptFor(sandbox, fmt::format(R"(exec head -c {} -- "$0")", kLargestText + 1), path);
  order.output_limit = kLargestText;
  Completed read = co_await sandboxes_->Run(std::move(order));
  if (read.status != 0) Refuse(400, "{}", read.output);
  if (read.lost_bytes > 0) Refuse(400, "{} is larger than 1MiB; read a part of it with `run`", path);
  co_return std::move(read.output);
}

Task<std::string> McpSession::WriteText(const Sandbox& sandbox, std::string path, std::string text) {
  CommandOrder order = ScriptFor(sandbox, R"sh(mkdir -p -- "$(dirname -- "$0")" && exec cat > "$0")sh", path);
  order.input = client::MemoryFile(text);
  const Completed written = co_await sandboxes_->Run(std::move(order));
  if (written.status != 0) Refuse(400, "{}", written.output);
  co_return fmt::format("wrote {} to {}", Count(text.size(), "byte"), path);
}

Task<std::string> McpSession::EditText(const Sandbox& sandbox, const json::value& arguments) {
  const std::string path = RequiredText(arguments, "path");
  const std::string old_text = RequiredText(arguments, "old_text");
  const std::string new_text = RequiredText(arguments, "new_text");
  std::string text = co_await ReadText(sandbox, path);
  const size_t at = text.find(old_text);
  if (at == std::string::npos) Refuse(400, "old_text is not in {}", path);
  if (text.rfind(old_text) != at)
    Refuse(400, "old_text is in {} more than once; give more of what is around it", path);
  text.replace(at, old_text.size(), new_text);
  co_return co_await WriteText(sandbox, path, std::move(text));
}

Task<std::string> McpSession::TakeSnapshot(SandboxPtr sandbox) {
  Template saved = templates_->Draft(*tenant_, "");
  saved.sandbox = sandbox->record.id;
  saved.setup = sandbox->record.setup;
  co_await templates_->Create(*tenant_, saved,
                              sandboxes_->Save(sandbox, saved.Snapshot(), client::Saving::kMemory));
  co_return saved.id;
}

std::string McpSession::Announce(const Sandbox& copy) const {
  if (tenant_->is_local) {
    sandboxes_->environment().Notify(fmt::format(
        "run {} is a fork of run {}; tell `cordon apply` which you want", copy.record.run, own_->record.run));
  }
  return copy.record.id;
}

Task<std::string> McpSession::MakeFork(SandboxPtr sandbox, std::string snapshot) {
  if (!snapshot.empty()) {
    Template from = templates_->Find(*tenant_, snapshot);
    if (from.sandbox.empty()) Refuse(404, "there is no snapshot named {}", snapshot);
    Named(from.sandbox);
    SandboxRecord wanted;
    wanted.setup = from.setup;
    wanted.setup.narrowing = sandbox->record.setup.narrowing;
    wanted.mcp_session = sandbox->record.mcp_session;
    wanted.timeout_ms = sandbox->record.timeout_ms;
    const SandboxPtr copy = co_await sandboxes_->Create(tenant_, std::move(wanted), std::move(from));
    co_return Announce(*copy);
  }
  const auto forked = co_await sandboxes_->Fork(tenant_, sandbox, 1, sandbox->record.timeout_ms);
  if (const auto* failure = std::get_if<Failure>(&forked.front())) Refuse(409, "{}", failure->message);
  co_return Announce(*std::get<SandboxPtr>(forked.front()));
}

Task<std::string> McpSession::UseTool(std::string name, const json::value& arguments) {
  const std::string id(TextOf(Field(arguments, "sandbox")));
  if (!id.empty()) co_await sandboxes_->ClaimOfSession(own_->record.mcp_session, id);
  const SandboxPtr sandbox = id.empty() ? own_ : Named(id);
  co_await sandboxes_->ContinueIfInterrupted(tenant_, sandbox);
  if (name == "snapshot" || name == "fork") co_await templates_->Reload();
  if (!tenant_->is_local) co_await sandboxes_->SetTimeout(sandbox, sandbox->record.timeout_ms);
  if (name == "run") co_return co_await RunScript(*sandbox, arguments);
  if (name == "read_file") co_return co_await ReadText(*sandbox, RequiredText(arguments, "path"));
  if (name == "write_file") {
    co_return co_await WriteText(*sandbox, RequiredText(arguments, "path"),
                                 RequiredText(arguments, "content"));
  }
  if (name == "edit_file") co_return co_await EditText(*sandbox, arguments);
  if (name == "diff") co_return co_await PatchOf(*sandboxes_, *tenant_, sandbox->record.run, kLargestText);
  if (name == "snapshot") co_return co_await TakeSnapshot(sandbox);
  if (name == "fork") co_return co_await MakeFork(sandbox, std::string(TextOf(Field(arguments, "snapshot"))));
  Refuse(404, "there is no tool named {}", name);
}

Task<json::value> McpSession::CallTool(const json::value& parameters) {
  try {
    const std::string text =
        co_await UseTool(std::string(TextOf(Field(parameters, "name"))), Field(parameters, "arguments"));
    co_return ToolResult(text, false);
  } catch (const std::exception& error) {
    if (ApiError::Of(error).status() >= 500) sandboxes_->environment().Notify(error.what());
    co_return ToolResult(tenant_->is_local ? error.what() : ApiError::Of(error).what(), true);
  }
}

Task<json::value> McpSession::Answer(json::value message) {
  const json::value& id = Field(message, "id");
  const std::string_view method = TextOf(Field(message, "method"));
  if (id.is_structured() || TextOf(id).size() > 256)
    co_return RpcFailure(nullptr, -32600, "the id is no number or short string");
  if (!message.is_object()) co_return RpcFailure(id, -32700, "the message is not one JSON object");
  if (id.is_null() || method.empty()) co_return json::value();
  if (method == "initialize") co_return RpcResult(id, Greeting(Field(message, "params")));
  json::object result;
  if (method == "tools/list") result["tools"] = ParseJson(kMcpTools);
  if (method == "tools/list" || method == "ping") co_return RpcResult(id, std::move(result));
  if (method != "tools/call") co_return RpcFailure(id, -32601, "there is no such method");
  json::value used = co_await CallTool(Field(message, "params"));
  co_return RpcResult(id, std::move(used));
}

}  // namespace cordon::server
