#pragma once

#include <map>
#include <set>
#include <vector>

#include "common/base/json.h"
#include "common/policy/usage.h"

namespace cordon::llm {

// Top-level fields of a request, and their new values.
using Edits = std::map<std::string, json::value>;
// What changes a model's price, such as "fast" or "priority".
using Options = std::set<std::string>;

// What a request asks of the provider.
struct Call {
  std::vector<std::string> models;  // The one that it is addressed to comes first.
  std::string image_model;          // Of a hosted tool that draws.
  std::set<std::string> projects;   // The cloud projects that its body names.
  Options options;
  Options possible_options;        // Those that the account's settings may add.
  std::set<std::string> features;  // What it uses that is not known to be harmless.
  bool streams = false;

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
  // By model, where "" is the request's own. A name such as ":audio" is the request's own with that option.
  std::map<std::string, Usage> by_model;
  Usage images;                   // Of the call's image model.
  std::optional<Options> tier;    // Takes the place of the request's options of service.
  Options options;                // Besides the request's.
  std::optional<double> dollars;  // If the provider says what it billed.
  bool final = false;
  bool failed = false;
};

// The JSON of one kind of request, and of its reply. Any hook but `inspect` may be null.
struct Dialect {
  std::string_view name;        // Its section of allowlists.txt.
  bool has_camel_case = false;  // Its fields are then listed in snake_case, and either spelling passes.
  // Adds what the walk over the body does not find by itself.
  void (*inspect)(const json::value& body, Call& call);
  // Looks at one object anywhere in a request.
  void (*inspect_object)(const json::value& object, Call& call) = nullptr;
  // Whether this object's URL or data is only text for the model to read.
  bool (*is_quotation)(const json::value& object) = nullptr;
  // Whether the agent runs this tool itself. `type` is without its date.
  bool (*is_client_tool)(std::string_view type, const json::value& tool) = nullptr;
  // Holds the reply to `tokens`, or fewer.
  void (*limit_output)(const json::value& body, uint64_t tokens, Edits& edits) = nullptr;
  // Takes a plain reply, or one event of a stream.
  void (*read_event)(const json::value& event, Report& report) = nullptr;
};

enum class Denial : uint8_t { kBadToken, kMalformed, kForbidden, kTooLarge, kBudget, kRate, kUpstream };

using HeaderList = std::vector<std::pair<std::string, std::string>>;

struct ErrorShape {
  int status;
  json::value body;
  HeaderList headers;
};

// Words a refusal in the form that makes a provider's clients stop and show the message.
using ErrorFormat = ErrorShape (*)(Denial denial, const std::string& message, std::string_view user_agent);

}  // namespace cordon::llm
