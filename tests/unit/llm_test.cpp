#include <algorithm>
#include <array>
#include <list>

#include "client/policy/lookup.h"
#include "client/policy/price_list.h"
#include "common/llm/dialects/dialects.h"
#include "gateway/core/event_stream.h"
#include "gateway/llm/budget.h"
#include "gateway/llm/meter.h"
#include "gateway/llm/prices.h"
#include "gateway/llm/request_body.h"
#include "tests/unit/support.h"

namespace cordon::gateway {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// `fields` follow the model.
llm::Call Inspected(std::string_view path, std::string_view fields) {
  const std::map<std::string_view, const llm::Dialect*> dialects = {{"/messages", &llm::kMessages},
                                                                    {"/chat/completions", &llm::kChat},
                                                                    {"/responses", &llm::kResponses},
                                                                    {":generate", &llm::kGenerateContent},
                                                                    {"/converse", &llm::kConverse}};
  const bool has_model = path.starts_with("/") && path != "/converse";
  const gateway::RequestBody body(fmt::format(R"({{{}{}}})", has_model ? R"("model": "m", )" : "", fields));
  return Inspect(*dialects.at(path), has_model ? "" : "m", body.value());
}

TEST(LlmRequest, EveryWayOutIsFound) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"/messages", R"("tools": [{"name": "t", "input_schema": {"model": 1, "file_id": 2, "X": 3}}])", ""},
      {"/messages", R"("tools": [{"type": "bash_20250124"}], "mcp_servers": [], "container": null)", ""},
      {"/messages",
       R"("messages": [{"content": [{"type": "tool_use", "input": {"source": {"type": "url"}}}]}])", ""},
      {"/messages", R"("tools": [{"input_schema": {"maximum": 18446744073709552000}}])", ""},
      {"/messages", R"("tools": [{"type": "web_fetch_20250910"}])", "web_fetch"},
      {"/messages", R"("tools": [{"type": "web\u005fsearch_20250305"}])", "web_search"},
      {"/messages", R"("tools": [{"type": "teleport_20990101"}])", "teleport"},
      {"/messages", R"("tools": [{"type": "mcp_toolset"}])", "mcp"},
      {"/messages", R"("mcp_servers": [{"url": "https://x"}])", "mcp"},
      {"/messages", R"("container": "c")", "code_execution"},
      {"/messages",
       R"("messages": [{"content": [{"tool": {"definition": {"type": "web_fetch_20260318"}}}]}])",
       "web_fetch"},
      {"/messages",
       R"("messages": [{"content": [{"type": "tool_result", "content": [{"source": {"type": "url"}}]}]}])",
       "url_sources"},
      {"/messages", R"("system": [{"source": {"type": "file", "file_id": "f"}}])", "storage"},
      {"/chat/completions",
       R"("messages": [{"content": [{"image_url": {"url": "data:image/png;base64,AA"}}]}])", ""},
      {"/chat/completions", R"("messages": [{"content": [{"image_url": {"url": "https://x/data:"}}]}])",
       "url_sources"},
      {"/chat/completions", R"("web_search_options": {})", "web_search"},
      {"/chat/completions", R"("store": true)", "storage"},
      {"/responses", R"("tools": [{"type": "namespace", "tools": [{"type": "function"}]}], "store": false)",
       ""},
      {"/responses", R"("tools": [{"type": "shell", "environment": {"type": "local"}}])", ""},
      {"/responses", R"("tools": [{"type": "shell", "environment": {"type": "container_auto"}}])", "shell"},
      {"/responses", R"("input": [{"type": "additional_tools", "tools": [{"type": "web_search_preview"}]}])",
       "web_search"},
      {"/responses", R"("input": [{"content": [{"file_url": "https://x"}]}])", "url_sources"},
      {"/responses", R"("input": [{"id": "msg_1"}])", "storage"},
      {"/responses", R"("previous_response_id": "r")", "storage"},
      {"/responses", R"("prompt": {"id": "p"})", "storage"},
      {"/responses", R"("input": [{"content": [{"type": "input_video", "link": {"Any": 1}}]}])", "link"},
      {"/chat/completions", R"("messages": [{"content": [{"type": "x", "url": "https://x"}]}])",
       "url_sources"},
      {"/chat/completions", R"("messages": [{"content": [{"input_audio": {"data": "gs://x"}}]}])",
       "url_sources"},
      {"/messages", R"("messages": [{"content": [{"source": {"type": "text", "data": "https://x"}}]}])", ""},
      {"/chat/completions",
       R"("messages": [{"image_url": {"url": "https://x", "type": "web_search_result"}}])", "url_sources"},
      {"/chat/completions", R"("messages": [{"file": {"file_data": "https://x", "type": "text"}}])",
       "url_sources"},
      {"/messages", R"("fallbacks": [{"model": "perplexity/sonar"}])", "web_search"},
      {":generate", R"("tools": [{"functionDeclarations": [{"parametersJsonSchema": {"fileData": 1}}]}])",
       ""},
      {":generate", R"("tools": [{"url_context": {}}])", "web_fetch"},
      {":generate", R"("tools": {"urlContext": {}})", "web_fetch"},
      {":generate", R"("tools": [{"exaAiSearch": {"apiKey": "k"}}])", "exa_ai_search"},
      {":generate", R"("contents": [{"parts": [{"fileData": {"fileUri": "https://x"}}]}])", "url_sources"},
      {":generate", R"("cachedContent": "c")", "storage"},
      {":generate", R"("outputConfig": {"gcsUri": "gs://x"})", "output_config"},
      {"/converse", R"("messages": [{"content": [{"toolUse": {"input": {"s3Location": 1}}}]}])", ""},
      {"/converse", R"("messages": [{"content": [{"image": {"source": {"s3Location": {"uri": "x"}}}}]}])",
       "url_sources"},
      {"/converse", R"("toolConfig": {"tools": [{"systemTool": {"name": "nova_grounding"}}]})",
       "system_tool"},
  };
  for (const auto& [path, fields, feature] : cases) {
    EXPECT_EQ(Inspected(path, fields).features, feature.empty() ? std::set<std::string>() : std::set{feature})
        << fields;
  }
}

TEST(LlmRequest, EveryModelIsFound) {
  EXPECT_THAT(
      Inspected("/messages",
                R"("tools": [{"type": "advisor_20260301", "model": "a"}], "fallbacks": [{"model": "b"}])")
          .models,
      ElementsAre("m", "a", "b"));
  EXPECT_THAT(Inspected("/messages", R"("fallbacks": "default")").models,
              ElementsAre("m", "default-fallbacks"));
  EXPECT_THAT(
      Inspected("/responses", R"("tools": [{"type": "image_generation", "model": "a"}], "models": ["b"])")
          .models,
      ElementsAre("m", "a", "b"));
}

TEST(LlmRequest, WhatCouldBeReadTwoWaysIsRefused) {
  for (const std::string& fields :
       std::vector<std::string>{R"("model": "n")",
                                R"("mod\u0065l": "n")",
                                R"("Model": "n")",
                                R"("toolſ": [])",
                                R"("a": [{"b": 1, "b": 2}])",
                                R"("a": "\ud800")",
                                "\"a\": \"\xc0\xaf\"",
                                R"("a": NaN)",
                                R"("a": 1,)",
                                R"("a": 1 "b": 2)",
                                R"("a": 01)",
                                R"("a": nul)",
                                R"("a": "x": 1)",
                                R"("a": [1}, "b": {])",
                                R"("a": 1}, {"b": 1)",
                                R"("a": "\u12")",
                                R"("a": 1} {"model": "n")",
                                R"(/* */ "a": 1)",
                                R"("max_tokens": "9")",
                                R"("max_tokens": 1e9)",
                                R"("n": -1)",
                                R"("service_tier": ")" + std::string(100, 'a') + '"',
                                R"("store": "true")",
                                R"("stream": 1)",
                                R"("models": ["m\u0000x"])",
                                "\"a\": " + std::string(300, '[') + std::string(300, ']')}) {
    EXPECT_THROW(Inspected("/chat/completions", fields), llm::BadRequest) << fields;
  }
}

TEST(LlmRequest, TextCannotPoseAsAnImage) {
  const llm::Call call = Inspected(
      "/messages", R"("messages": [{"content": [{"source": {"type": "text", "data": "data:image/png"}}]}])");
  EXPECT_EQ(call.image_bytes, 0);
}

TEST(LlmRequest, ALimitHasOneSpelling) {
  EXPECT_EQ(Inspected(":generate", R"("generation_config": {"maxOutputTokens": 7})").max_output, 7);
  for (const char* fields :
       {R"("generationConfig": {"maxOutputTokens": 1, "max_output_tokens": 9})",
        R"("generationConfig": {"maxOutput_tokens": 1})", R"("GenerationConfig": {})",
        R"("generationConfig": [{"candidateCount": 8}])", R"("generationConfig": {"candidateCount": "8"})"})
    EXPECT_THROW(Inspected(":generate", fields), llm::BadRequest) << fields;
}

TEST(LlmRoute, AModelInThePathCannotLeadElsewhere) {
  const auto model_of = [](std::string_view path) {
    const auto match = MatchRoute(client::FindProvider("bedrock"), {}, "POST", path);
    return match ? match->model : "none";
  };
  EXPECT_EQ(model_of("/model/a.b-v1%3A0/converse"), "a.b-v1:0");
  EXPECT_EQ(model_of("/model/arn%3Aaws%3Ax%2Fy/converse"), "arn:aws:x/y");
  for (const char* path : {"/model/../converse", "/model/%2e%2e/converse", "/model/a%2Fb/converse",
                           "/model//converse", "/model/arn%3A%2F..%2Fx/converse", "/model/a%3Fb/converse",
                           "/model/a%252Fb/converse", "/model/a/converse/"})
    EXPECT_EQ(model_of(path), "none") << path;
}

TEST(LlmRequest, EditsLeaveTheRestAsItWas) {
  gateway::RequestBody body(R"( {"a": [1.10, {"n": "},\"\\"}], "\u006e" : 5 ,"z":0.7} )");
  EXPECT_EQ(std::move(body).Edited({{"n", 2}, {"new", false}}),
            R"({"a": [1.10, {"n": "},\"\\"}],"z":0.7,"n":2,"new":false})");
}

struct StreamCase {
  const llm::Dialect* dialect;
  std::vector<std::string> events;
  Usage usage;
  std::optional<size_t> hidden_event;
};

std::vector<StreamCase> StreamCases() {
  return {
      {&llm::kMessages,
       {R"({"type":"message_start","message":{"usage":{"input_tokens":4,"output_tokens":1,"cache_read_input_tokens":20,)"
        R"("cache_creation_input_tokens":30,"cache_creation":{"ephemeral_1h_input_tokens":10}}}})",
        R"({"type":"content_block_delta","delta":{"text":"é\n\ndata: {\"usage\":{\"output_tokens\":0}}"}})",
        R"({"type":"message_delta","usage":{"output_tokens":5}})",
        R"({"type":"message_delta","usage":{"input_tokens":null,"cache_creation_input_tokens":30,"output_tokens":7}})"},
       {4, 7, 20, 20, 10}},
      {&llm::kChat,
       {R"({"choices":[{"delta":{"content":"hi"}}],"usage":null})",
        R"({"choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":5}}})",
        "[DONE]"},
       {4, 2, 5},
       1},
      {&llm::kResponses,
       {R"({"response":{"usage":null}})",
        R"({"response":{"usage":{"input_tokens":9,"output_tokens":2,"input_tokens_details":{"cache_write_tokens":3}}}})"},
       {6, 2, 0, 3}},
      {&llm::kGenerateContent,
       {R"({"candidates":[{}],"usageMetadata":{"promptTokenCount":9}})",
        R"({"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9,"cachedContentTokenCount":4,"candidatesTokenCount":2,"thoughtsTokenCount":5}})"},
       {5, 7, 4}},
  };
}

void ExpectMetered(const StreamCase& row, const std::vector<std::string_view>& pieces,
                   std::string_view expected) {
  Meter meter(*row.dialect, Framing::kServerSentEvents, row.hidden_event.has_value());
  std::string passed;
  for (const std::string_view piece : pieces) passed += meter.Feed(piece);
  // Before the end: nothing waits for it.
  EXPECT_EQ(passed, expected);
  EXPECT_TRUE(meter.report().final);
  EXPECT_EQ(meter.report().by_model.at(""), row.usage);
}

TEST(Meter, ReadsTheSameWhereverAStreamIsSplit) {
  for (const StreamCase& row : StreamCases()) {
    for (const std::string_view newline : {"\n", "\r\n", "\r"}) {
      std::string wire;
      std::string expected;
      for (size_t i = 0; i < row.events.size(); ++i) {
        const std::string event = fmt::format(": note{0}event: e{0}data: {1}{0}{0}", newline, row.events[i]);
        wire += event;
        if (i != row.hidden_event) expected += event;
      }
      const std::string_view all = wire;
      std::vector<std::string_view> bytes;
      for (size_t at = 0; at < all.size() && !HasFailure(); ++at) {
        ExpectMetered(row, {all.substr(0, at), all.substr(at)}, expected);
        bytes.push_back(all.substr(at, 1));
      }
      ExpectMetered(row, bytes, expected);
    }
  }
}

TEST(EventStream, EachMessageGoesOutWholeWhereverTheStreamIsSplit) {
  // With no headers, and with the payload "secret-1".
  const std::string message("\0\0\0\x18\0\0\0\0CRC1secret-1CRC2", 24);
  for (size_t at = 0; at < message.size(); ++at) {
    EventStreamMasker masker({"secret-1"});
    EXPECT_EQ(masker.Feed(message.substr(0, at)), "");
    const std::string passed(masker.Feed(message.substr(at) + message.substr(0, at)));
    EXPECT_EQ(passed.size(), message.size());
    EXPECT_THAT(passed, HasSubstr("CRC1********"));
  }
  EXPECT_THROW(EventStreamMasker({}).Feed(std::string(12, '\0')), Error);
}

TEST(Prices, GoByTheModelItsOptionsAndTheLengthOfThePrompt) {
  const auto cost = [](const std::string& provider, const std::string& model, const llm::Options& options,
                       Usage usage) {
    const Policy policy{.llm = {{provider, {.region = "us-east5"}}}};
    PriceList list;
    client::AddBuiltInPrices(policy, list);
    const auto price =
        Prices(list, client::FindProvider(provider), policy.llm.at(provider)).Of(model, options);
    return price ? Cost(*price, usage) : -1;
  };
  constexpr uint64_t kMillion = 1'000'000;
  EXPECT_DOUBLE_EQ(
      cost("anthropic", "claude-haiku-4-5-20251001", {}, {kMillion, kMillion, kMillion, kMillion, kMillion}),
      1 + 5 + 0.1 + 1.25 + 2);
  EXPECT_DOUBLE_EQ(cost("anthropic", "claude-opus-5", {"fast", "us"}, {kMillion}), 11);
  EXPECT_EQ(cost("anthropic", "claude-haiku-4-5", {"turbo"}, {}), -1);
  EXPECT_EQ(cost("anthropic", "claude-haiku-4-5-turbo", {}, {}), -1);
  EXPECT_DOUBLE_EQ(cost("openai", "gpt-5.5-2026-04-23", {}, {kMillion}), 10);
  EXPECT_DOUBLE_EQ(cost("bedrock", "global.anthropic.claude-opus-4-6-v1", {}, {kMillion}), 5);
  EXPECT_DOUBLE_EQ(cost("bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0", {}, {kMillion}), 1.1);
  EXPECT_DOUBLE_EQ(cost("azure", "prod-GPT-4o", {}, {kMillion}), 2.5);
  EXPECT_DOUBLE_EQ(cost("code-assist", "gemini-3-flash", {}, {kMillion}), 1.5);
  EXPECT_DOUBLE_EQ(cost("vertex", "claude-haiku-4-5@20251001", {}, {kMillion}), 1.1);
  EXPECT_DOUBLE_EQ(cost("gemini", "gemini-2.5-flash-image", {"image"}, {0, kMillion}), 30);
}

TEST(Prices, AGlobDoesNotSwallowASurcharge) {
  const Policy policy{.llm = {{"openai", {}}}};
  PriceList list{.models = {{.model = "gpt-9-*", .rates = {.input = 1}}}};
  client::AddBuiltInPrices(policy, list);
  Prices prices(list, client::FindProvider("openai"), policy.llm.at("openai"));
  EXPECT_EQ(prices.Of("gpt-9-x", {"priority"}).value_or(Price()).rates.input, 2);
}

TEST(Budget, CallsInAnyOrderOvershootByAtMostOnePrompt) {
  Dice dice;
  for (int round = 0; round < 300; ++round) {
    Budget budget{Budget::Unit::kTokens, static_cast<double>(1 + dice.Below(500'000))};
    std::list<std::pair<Reservation, uint64_t>> in_flight;
    const auto settle_one = [&] {
      const auto call = std::next(in_flight.begin(), static_cast<long>(dice.Below(in_flight.size())));
      call->first.Settle(0, call->second);
      in_flight.erase(call);
    };
    constexpr uint64_t kLongestPrompt = 30'000;
    for (int step = 0; step < 60; ++step) {
      const uint64_t prompt = dice.Below(kLongestPrompt);
      const CallSize call_size{prompt, prompt / 3, 1 + dice.Below(128'000), 1 + dice.Below(2)};
      auto answer = Reserve(std::array{&budget}, call_size);
      ASSERT_TRUE(!std::holds_alternative<MustWait>(answer) || !in_flight.empty());
      if (auto* granted = std::get_if<Reservation>(&answer)) {
        const uint64_t most = prompt + (granted->max_output() * call_size.choices);
        in_flight.emplace_back(std::move(*granted), dice.Below(2) == 0 ? most : dice.Below(most + 1));
      }
      if (!in_flight.empty() && dice.Below(3) == 0) settle_one();
    }
    while (!in_flight.empty()) settle_one();
    ASSERT_LE(budget.spent, budget.limit + kLongestPrompt);
    ASSERT_EQ(budget.reserved, 0);
  }
}

TEST(Budget, ACallOfUnknownCostRunsAlone) {
  Budget budget{Budget::Unit::kTokens, 1e9, "the limit"};
  const auto first =
      Reserve(std::array{&budget}, {.most_input = 9, .likely_input = 3, .max_output = 9, .open_ended = true});
  EXPECT_TRUE(std::holds_alternative<Reservation>(first));
  EXPECT_TRUE(std::holds_alternative<MustWait>(Reserve(std::array{&budget}, {9, 3, 9})));
}

TEST(Budget, ACallThatTakesNoLimitSharesOnlyIfAllOfItFits) {
  const CallSize call{.most_input = 9, .likely_input = 3, .max_output = 128'000, .takes_limit = false};
  Budget budget{Budget::Unit::kTokens, 350'000, "the limit"};
  const std::array both = {Reserve(std::array{&budget}, call), Reserve(std::array{&budget}, call)};
  EXPECT_TRUE(std::holds_alternative<Reservation>(both[1]));
  EXPECT_TRUE(std::holds_alternative<MustWait>(Reserve(std::array{&budget}, call)));
}

TEST(Budget, SaysWhatToRaise) {
  Budget budget{Budget::Unit::kTokens, 100, "the limit", 90};
  EXPECT_THAT(
      std::get<Exhausted>(Reserve(std::array{&budget}, {90, 30, 9})).message,
      HasSubstr("90 tokens of 100 tokens used, and this call needs about 39 tokens; raise the limit"));
}

}  // namespace
}  // namespace cordon::gateway
