#include "client/policy/price_list.h"

#include <algorithm>

#include "client/policy/upstreams.h"
#include "common/base/error.h"
#include "common/base/toml_reader.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

constexpr auto kBuiltInPrices = std::to_array<std::pair<std::string_view, std::string_view>>({
#include "prices.inc"
});

// `more` are the table's other keys.
Rates ReadRates(const Setting& table, std::vector<Key> more) {
  std::map<std::string_view, double> given;
  for (const std::string_view name : {"input", "output", "cache_read", "cache_write", "long_cache_write"}) {
    more.push_back({name, [&given, name](const Setting& rate) { given[name] = ParseDollars(rate.Text()); }});
  }
  table.Read(more);
  if (!given.contains("input") || !given.contains("output")) Fail("a price needs both input and output");
  const auto rate = [&](std::string_view name, double otherwise) {
    return given.contains(name) ? given[name] : otherwise;
  };
  const double input = given["input"];
  return {input, given["output"], rate("cache_read", input), rate("cache_write", input),
          rate("long_cache_write", rate("cache_write", input))};
}

Price ReadPrice(const std::string& model, const Setting& table) {
  Price price{.model = model, .web_search = 0.01};
  const auto read_long = [&](const Setting& rates) {
    price.long_rates = ReadRates(
        rates, {{"above", [&](const Setting& tokens) { price.long_prompt = ParseCount(tokens.Text()); }}});
    if (!price.long_prompt) Fail("say from what size a prompt is long: above = TOKENS");
  };
  price.rates = ReadRates(table, {{"long_prompt", read_long}, {"web_search", [&](const Setting& fee) {
                                                                 price.web_search = ParseDollars(fee.Text());
                                                               }}});
  return price;
}

void ReadPrices(std::string_view document, std::string_view source, PriceList& prices) {
  const auto read_models = [&](const Setting& models) {
    models.ForEachEntry([&](const std::string& model, const Setting& table) {
      prices.models.push_back(ReadPrice(model, table));
    });
  };
  const auto read_options = [&](const Setting& options) {
    options.ForEachEntry([&](const std::string& name, const Setting& factor) {
      if (!name.contains(':')) Fail("write MODEL:OPTION, such as gpt-*:priority");
      prices.options.push_back({name, ParseNumber(factor.Text())});
    });
  };
  ReadToml(document, source,
           {VersionKey(1),
            {"date", [](const Setting& /*for readers*/) {}},
            {"models", read_models},
            {"options", read_options}});
}

}  // namespace

PriceList LoadPrices(const std::string& file) {
  PriceList prices;
  ReadPrices(ReadFile(file, kMaxTomlSize), file, prices);
  // The first match counts, so a glob must not hide an exact name.
  std::ranges::stable_partition(prices.models, [](const Price& price) { return !price.model.contains('*'); });
  return prices;
}

void AddBuiltInPrices(const Policy& policy, PriceList& prices) {
  std::set<std::string_view> wanted = {"options"};
  for (const auto& [name, llm] : policy.llm) {
    for (const std::string_view list : ProviderOf(name, llm).price_lists) wanted.insert(list);
  }
  for (const auto& [name, text] : kBuiltInPrices) {
    if (wanted.contains(name)) ReadPrices(text, "the built-in prices", prices);
  }
}

}  // namespace cordon::client
