#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/describe.h"

namespace cordon {

// What an LLM call used. Each token is in exactly one field.
struct Usage {
  uint64_t input = 0;
  uint64_t output = 0;
  uint64_t cache_read = 0;
  uint64_t cache_write = 0;
  uint64_t long_cache_write = 0;  // Kept for an hour or more, at a higher price.
  uint64_t web_searches = 0;

  uint64_t PromptTokens() const { return input + cache_read + cache_write + long_cache_write; }
  uint64_t Tokens() const { return PromptTokens() + output; }

  Usage& operator+=(const Usage& more) {
    input += more.input;
    output += more.output;
    cache_read += more.cache_read;
    cache_write += more.cache_write;
    long_cache_write += more.long_cache_write;
    web_searches += more.web_searches;
    return *this;
  }
  bool operator==(const Usage&) const = default;
};
CORDON_FIELDS(Usage, input, output, cache_read, cache_write, long_cache_write, web_searches)

// In dollars for a million tokens.
struct Rates {
  double input = 0;
  double output = 0;
  double cache_read = 0;
  double cache_write = 0;
  double long_cache_write = 0;
};
CORDON_FIELDS(Rates, input, output, cache_read, cache_write, long_cache_write)

struct Price {
  std::string model;  // A glob.
  Rates rates;
  // A prompt of more tokens than this makes the whole call cost `long_rates`.
  std::optional<uint64_t> long_prompt;
  Rates long_rates;
  double web_search = 0;  // For each.
};
CORDON_FIELDS(Price, model, rates, long_prompt, long_rates, web_search)

// What an option multiplies a price by.
struct Surcharge {
  std::string name;  // A glob of MODEL:OPTION.
  double factor = 1;
};
CORDON_FIELDS(Surcharge, name, factor)

// The first entry that matches counts.
struct PriceList {
  std::vector<Price> models;
  std::vector<Surcharge> options;
};
CORDON_FIELDS(PriceList, models, options)

}  // namespace cordon
