#include "gateway/llm/request_body.h"

#include <simdjson.h>

#include <boost/json/parse.hpp>

#include "common/base/text.h"
#include "common/base/units.h"

namespace cordon::gateway {
namespace {

namespace ondemand = simdjson::ondemand;

[[noreturn]] void RefuseSyntax(std::string_view fault) {
  throw llm::BadRequest(fmt::format("the body is not strict JSON in UTF-8: {}", fault));
}

// A conversation is mostly text full of escapes, which simdjson reads several times as fast as Boost.
class TreeBuilder {
 public:
  TreeBuilder(json::storage_ptr storage, const char* text, std::vector<size_t>& top_keys)
      : storage_(std::move(storage)), text_(text), top_keys_(&top_keys) {}

  json::object Object(ondemand::object source, size_t depth) {
    json::object object(storage_);
    for (ondemand::field field : source) {
      if (depth == 0) top_keys_->push_back(field.key().raw() - 1 - text_);
      const std::string_view key = field.unescaped_key();
      if (!object.emplace(key, Value(field.value(), depth + 1)).second)
        throw llm::BadRequest("the body repeats a key");
    }
    return object;
  }

 private:
  json::value Value(ondemand::value source, size_t depth) {
    if (depth >= RequestBody::kMaxDepth || ++values_ > RequestBody::kMaxValues) {
      throw llm::BadRequest(fmt::format("the body has more than {} or {}",
                                        Count(RequestBody::kMaxDepth, "level"),
                                        Count(RequestBody::kMaxValues, "value")));
    }
    const ondemand::json_type type = source.type();
    if (type == ondemand::json_type::string) return json::string(source.get_string().value(), storage_);
    if (type == ondemand::json_type::object) return Object(source.get_object(), depth);
    if (type == ondemand::json_type::array) {
      json::array array(storage_);
      for (ondemand::value item : source.get_array()) array.push_back(Value(item, depth + 1));
      return array;
    }
    // simdjson would refuse a whole number of more than 64 bits, which schemas use as a maximum.
    json::error_code error;
    json::value scalar = json::parse(source.raw_json_token(), error, storage_);
    if (error) RefuseSyntax(error.message());
    return scalar;
  }

  json::storage_ptr storage_;
  const char* text_;
  std::vector<size_t>* top_keys_;
  size_t values_ = 0;
};

}  // namespace

RequestBody::RequestBody(std::string text)
    : text_(std::move(text)), arena_(text_.size() + (32 * kKiB)), value_(&arena_) {
  const size_t size = text_.size();
  text_.append(simdjson::SIMDJSON_PADDING, ' ');
  try {
    ondemand::parser parser;
    ondemand::document document = parser.iterate(text_.data(), size, text_.size());
    if (document.type() != ondemand::json_type::object)
      throw llm::BadRequest("the body is not a JSON object");
    value_ = TreeBuilder(value_.storage(), text_.data(), keys_).Object(document.get_object(), 0);
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS)
      RefuseSyntax("more follows the object");
  } catch (const simdjson::simdjson_error& error) {
    RefuseSyntax(error.what());
  }
  text_.resize(size);
}

std::string RequestBody::Edited(const llm::Edits& edits) && {
  if (edits.empty()) return std::move(text_);
  std::string edited = "{";
  for (size_t index = 0; const auto& field : value_.get_object()) {
    const size_t start = keys_.at(index);
    const size_t end = ++index < keys_.size() ? text_.rfind(',', keys_[index]) : text_.rfind('}');
    if (!edits.contains(field.key())) edited.append(text_, start, end - start).push_back(',');
  }
  for (const auto& [key, value] : edits) edited += fmt::format("\"{}\":{},", key, ToJson(value));
  edited.back() = '}';
  return edited;
}

}  // namespace cordon::gateway
