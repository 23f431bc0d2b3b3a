#pragma once

#include <set>
#include <vector>

#include "common/base/json.h"
#include "common/policy/usage.h"

// All that Cordon knows about one LLM API. Each has a file beside this one, and nothing else names it.
namespace cordon::llm {

using Names = std::vector<std::string_view>;
using HeaderList = std::vector<std::pair<std::string, std::string>>;
// Top-level fields of a request, and their new values.
using Edits = std::map<std::string, json::value>;

// What a request asks of the provider.
struct Call {
  // The one that it is addressed to comes first.
  std::vector<std::string> models;
  std::set<std::string> variants;  // Options that change the price, such as "fast".
  std::set<std::string> features;  // The ways out, and the ways to store things, that it uses.

  std::optional<uint64_t> max_output;
  uint64_t choices = 1;  // Each may be as long as max_output.
  uint64_t images = 0;
  uint64_t image_bytes = 0;
  // Its size does not bound its cost: it has a PDF, say, or the provider may loop.
  bool open_ended = false;

  Edits edits;
  Edits unless_storage;            // Made as well, unless the policy allows storage.
  bool hides_usage_event = false;  // We asked for one that the client does not expect.
};

// What a reply has said so far.
struct Report {
  std::map<std::string, Usage> by_model;  // "" is the request's own.
  bool final = false;
};

struct Endpoint {
  std::string_view method;
  std::string_view path;  // Below the API's root. A final `*` stands for one segment.
  bool metered = false;
  // Adds what the walk over the body does not find by itself.
  void (*inspect)(const json::value& body, Call& call) = nullptr;
  // Holds the reply to `tokens`, or fewer. Null if the endpoint has no such limit.
  void (*limit_output)(const json::value& body, uint64_t tokens, Edits& edits) = nullptr;
};

// One way to be known to the provider.
struct KeyKind {
  std::string_view variable;       // Where clients read it, outside and in.
  std::string_view recognised_by;  // A prefix of the key, if it has one of its own.
  std::string_view token_prefix;   // Some clients check it.
  std::string_view header;
  std::string_view scheme;
  HeaderList needs;  // Tokens to add to list headers.
};

enum class Denial : uint8_t { kBadToken, kMalformed, kForbidden, kTooLarge, kBudget, kRate, kUpstream };

struct ErrorShape {
  int status;
  json::value body;
};

struct Provider {
  std::string_view name;
  std::string_view upstream;
  std::string_view url_variable;
  bool url_includes_version;  // Whether clients' base URL ends in /v1.
  std::vector<KeyKind> keys;  // The first is the usual one.
  Names passed_headers;
  std::vector<Endpoint> endpoints;

  // Top-level fields, and the feature that each needs.
  std::map<std::string_view, std::string_view> feature_fields;
  // Looks at one object anywhere in a request.
  void (*inspect_object)(const json::value& object, Call& call);
  // Whether the agent runs this tool itself. `type` is without its date.
  bool (*is_client_tool)(std::string_view type, const json::value& tool);

  // Takes a plain reply, or one event of a stream.
  void (*read_usage)(const json::value& event, Report& report);
  // In the form that makes its clients stop and show the message.
  ErrorShape (*error)(Denial denial, const std::string& message, std::string_view user_agent);
};

const std::vector<Provider>& Providers();
// For a provider's file to call as the program starts.
bool Register(Provider provider);

}  // namespace cordon::llm
