#include <optional>
#include <stdexcept>

#include <boost/core/type_name.hpp>
#include <boost/describe.hpp>
#include <boost/json.hpp>
#include <boost/mp11.hpp>

#include "common/protocol/messages.h"

namespace cordon {

namespace json = boost::json;

// A message is a JSON array of its type's name and its fields.
std::string Encode(const Message& message) {
  const auto tagged = []<class T>(const T& body) {
    return json::array{json::string(boost::core::type_name<T>()), json::value_from(body)};
  };
  return json::serialize(std::visit(tagged, message));
}

Message Decode(std::string_view bytes) {
  json::parse_options options;
  options.allow_invalid_utf8 = true;  // Arguments and paths are bytes.
  const json::value parsed = json::parse(bytes, {}, options);
  const json::string& name = parsed.at(0).as_string();

  std::optional<Message> message;
  using Types = boost::mp11::mp_transform<boost::mp11::mp_identity, Message>;
  boost::mp11::mp_for_each<Types>([&]<class T>(boost::mp11::mp_identity<T>) {
    static const std::string kName = boost::core::type_name<T>();
    if (name == kName) message = json::value_to<T>(parsed.at(1));
  });
  if (!message) throw std::runtime_error("unknown message type");
  return std::move(*message);
}

json::object FieldsOf(const Message& message) {
  return std::visit([](const auto& body) { return json::value_from(body).as_object(); }, message);
}

Policy PolicyFrom(const json::value& fields) { return json::value_to<Policy>(fields); }

}  // namespace cordon
