#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/error.h"
#include "common/policy/refusal.h"

namespace cordon {

// A request that is refused or cannot be served, with the HTTP status to answer it with.
class HttpError : public Error {
 public:
  HttpError(RefusalCode code, const std::string& reason, Needs needs = {})
      : HttpError(HttpStatusOf(code), code, reason, std::move(needs)) {}
  explicit HttpError(const RefusalCause& cause) : HttpError(cause.code, cause.reason, cause.needs) {}
  // For a protocol that expects another status than the code's usual one.
  HttpError(int status, RefusalCode code, const std::string& reason, Needs needs = {})
      : Error(code == RefusalCode::kUpstreamFailed ? Code::kConnectionFailed : Code::kRefused, reason,
              std::move(needs)),
        status_(status),
        refusal_code_(code) {}

  int status() const { return status_; }
  RefusalCause cause() const { return {refusal_code_, what(), facts()}; }

 private:
  int status_;
  RefusalCode refusal_code_;
};

struct Header {
  std::string name;
  std::string value;
};

class Headers {
 public:
  Headers() = default;
  Headers(std::initializer_list<Header> fields);

  // The first value, or nothing.
  std::string_view Get(std::string_view name) const;
  size_t Count(std::string_view name) const;
  // Whether a comma-separated field holds `token`.
  bool Lists(std::string_view name, std::string_view token) const;

  // Throws if the field could end its line early.
  void Add(std::string_view name, std::string_view value);
  void Set(std::string_view name, std::string_view value);
  void Erase(std::string_view name);
  // The two fields that a request and its reply both need for that.
  void AskForWebSocket();

  // Those whose names are listed; a name that ends in `-` is a prefix.
  Headers Only(const std::vector<std::string_view>& names) const;
  // Without those that describe one connection, or how a body is framed on it.
  Headers EndToEnd() const;

  auto begin() const { return fields_.begin(); }
  auto end() const { return fields_.end(); }
  size_t size() const { return fields_.size(); }

 private:
  std::vector<Header> fields_;
};

// The size of a body: 0 if there is none, and unset if only its end will tell.
using BodySize = std::optional<uint64_t>;

struct Request {
  std::string method;
  std::string target;
  Headers headers;
  BodySize body_size = 0;

  std::string_view Path() const { return std::string_view(target).substr(0, target.find('?')); }
  std::string_view Query() const;
};

// A name that comes more than once gets its values joined by commas.
std::map<std::string, std::string> ParseQuery(std::string_view query);

struct Response {
  int status = 200;
  Headers headers;
  BodySize body_size = 0;
};

// A response that is held whole.
struct Reply {
  int status = 200;
  Headers headers;
  std::string body;

  static Reply Text(int status, std::string_view message);
};

}  // namespace cordon
