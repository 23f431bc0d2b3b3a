#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// AWS Signature Version 4. The client derives a key, so that the gateway never holds the long-lived one.
namespace cordon::llm::sigv4 {

// `scope` is DATE/REGION/SERVICE/aws4_request.
std::string DeriveKey(std::string_view secret_access_key, std::string_view scope);
// "20270131T170000Z".
std::string Timestamp(int64_t milliseconds_since_epoch);

struct Message {
  std::string_view method;
  std::string_view path;
  std::map<std::string, std::string> headers;  // In lowercase, with x-amz-date.
  std::string_view body;
};

// The value of the Authorization header, for a request with no query. `credential` is the key's id, a slash
// and the scope.
std::string Authorization(std::string_view key, std::string_view credential, const Message& message);

}  // namespace cordon::llm::sigv4
