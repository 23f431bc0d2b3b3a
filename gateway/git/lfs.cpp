#include "gateway/git/lfs.h"

#include <charconv>

#include "common/base/text.h"
#include "common/policy/git_names.h"
#include "gateway/core/masker.h"

namespace cordon::gateway::git {
namespace {

constexpr std::string_view kLfsType = "application/vnd.git-lfs+json";
constexpr size_t kMaxBatchObjects = 1000;
constexpr int kMaxRedirects = 3;

json::value NameOf(const json::value& object) {
  const std::string_view id = TextOf(Field(object, "oid"));
  const auto size = CountOf(Field(object, "size"));
  if (id.size() != 64 || !IsMadeOf(id, "") || !size)
    throw HttpError(422, RefusalCode::kMalformedRequest, "an LFS object needs an oid and a size");
  return {{"oid", id}, {"size", *size}};
}

// Rebuilds the request, so that the server gets only fields that were checked.
std::string BatchRequest(const json::value& asked) {
  const json::array& wanted = ItemsOf(Field(asked, "objects"));
  if (wanted.size() > kMaxBatchObjects)
    throw HttpError(RefusalCode::kRequestTooLarge, "an LFS batch can have at most 1,000 objects");
  json::array objects;
  for (const json::value& object : wanted) objects.push_back(NameOf(object));
  json::object batch = {{"operation", TextOf(Field(asked, "operation"))},
                        {"transfers", json::array{"basic"}},
                        {"objects", objects}};
  if (const auto ref = TextOf(Field(Field(asked, "ref"), "name")); IsValidRef(ref))
    batch["ref"] = json::object{{"name", ref}};
  return ToJson(batch);
}

Link SafeLink(std::string_view text, const Origin& repository) {
  const auto link =
      Link::Parse(text.starts_with('/') ? Url{repository}.ToString() + std::string(text) : std::string(text));
  if (!link || !(link->origin.IsLoopback() ? repository.IsLoopback() : link->origin.tls)) {
    throw HttpError(RefusalCode::kUpstreamFailed, "the LFS server gave a link that is not HTTPS");
  }
  return *link;
}

std::string_view MethodOf(std::string_view action) {
  if (action == "download") return "GET";
  return action == "upload" ? "PUT" : "POST";
}

// Drops most headers, because an object store's can contain signed URLs.
class TransferReply final : public RemoteReply {
 public:
  void OnHead(Response& head) override {
    RemoteReply::OnHead(head);
    head.headers = head.headers.Only({"content-type", "content-range", "content-encoding", "retry-after"});
  }
};

}  // namespace

json::value Lfs::RewriteObject(const json::value& object) {
  json::object offered = NameOf(object).as_object();
  if (const json::value& error = Field(object, "error"); error.is_object()) offered["error"] = error;
  json::object actions;
  for (const char* action : {"download", "upload", "verify"}) {
    const json::value& given = Field(Field(object, "actions"), action);
    if (!given.is_object() || (action != std::string_view("download") && remote_->policy().push.empty()))
      continue;
    Transfer transfer{
        action, SafeLink(TextOf(Field(given, "href")), remote_->url().origin), {}, NameOf(object)};
    if (const auto* headers = Field(given, "header").if_object()) {
      for (const auto& header : *headers) transfer.headers.Add(header.key(), TextOf(header.value()));
    }
    json::object ours = {{"href", fmt::format("{}/info/lfs/transfers/{}", remote_->policy().url,
                                              first_number_ + transfers_.size())}};
    for (const char* expiry : {"expires_in", "expires_at"}) {
      if (!Field(given, expiry).is_null()) ours[expiry] = Field(given, expiry);
    }
    actions[action] = std::move(ours);
    transfers_.push_back(std::move(transfer));
  }
  for (; transfers_.size() > limits::kLfsTransfers; ++first_number_) transfers_.pop_front();
  if (!actions.empty()) offered["actions"] = std::move(actions);
  return offered;
}

Task<> Lfs::ServeBatch(Exchange& exchange) {
  const Memory::Lease memory = co_await services_->memory.Take(16 * limits::kLfsBatchBytes);
  const std::string text = co_await exchange.ReadWholeBody(limits::kLfsBatchBytes);
  const json::value asked = ParseJson(text);
  const std::string_view operation = TextOf(Field(asked, "operation"));
  if (operation != "download" && operation != "upload")
    throw HttpError(422, RefusalCode::kMalformedRequest, "an LFS batch is a download or an upload");
  if (operation == "upload" && remote_->policy().push.empty()) {
    throw HttpError(RefusalCode::kPushNotAllowed,
                    "the repository has no git.push, so it is for fetching only; allow pushes with --push");
  }

  co_await remote_->Authorize(operation == "upload" ? "push" : "fetch");
  Outbound outbound = co_await remote_->BuildLfsBatchRequest(operation == "upload");
  outbound.request.headers.Add("Accept", kLfsType);
  outbound.request.headers.Add("Content-Type", kLfsType);
  Reply reply =
      co_await services_->dialer.Fetch(outbound.origin, std::move(outbound.request), BatchRequest(asked));
  Response head{reply.status, reply.headers};
  RemoteReply().OnHead(head);

  const json::value answered = ParseJson(reply.body);
  json::array objects;
  for (const json::value& object : ItemsOf(Field(answered, "objects")))
    objects.push_back(RewriteObject(object));
  json::object answer;
  answer["message"] = TextOf(Field(answered, "message"));
  answer["objects"] = std::move(objects);
  reply.headers = reply.headers.Only({"content-type", "retry-after"});
  reply.body =
      Masker(services_->sent_secrets.Of(outbound.origin, outbound.secrets)).MaskWhole(ToJson(answer));
  co_await exchange.Respond(std::move(reply));
}

Task<Outbound> Lfs::BuildRequest(const Transfer& transfer) {
  Outbound outbound;
  // The repository's credential is for its own server alone.
  if (transfer.link.origin == remote_->url().origin) outbound = co_await remote_->BuildRequest("", "");
  outbound.origin = transfer.link.origin;
  remote_->AddLfsLogin(outbound);
  outbound.request.method = MethodOf(transfer.action);
  outbound.request.target = transfer.link.target;
  if (transfer.action != "download") {
    outbound.request.headers.Set("Content-Type",
                                 transfer.action == "verify" ? kLfsType : "application/octet-stream");
  }
  if (transfer.action == "verify") outbound.request.headers.Set("Accept", kLfsType);
  for (const auto& [name, value] : transfer.headers.EndToEnd()) {
    outbound.request.headers.Set(name, value);
    if (EqualsIgnoringCase(name, "authorization"))
      outbound.secrets.push_back(value.substr(value.find(' ') + 1));
  }
  co_return outbound;
}

Task<> Lfs::ServeTransfer(Exchange& exchange, std::string_view number) {
  const Request& request = exchange.request();
  uint64_t index = std::numeric_limits<uint64_t>::max();
  std::from_chars(number.begin(), number.end(), index);
  index -= first_number_;
  if (index >= transfers_.size() || request.method != MethodOf(transfers_[index].action)) {
    throw HttpError(RefusalCode::kUnknownTransfer, "no LFS batch offered this transfer");
  }

  Transfer transfer = transfers_[index];
  for (int redirects = 0;; ++redirects) {
    Outbound outbound = co_await BuildRequest(transfer);
    if (transfer.action == "verify") outbound.SetBody(ToJson(transfer.object), Memory::Lease());
    if (transfer.action == "upload") outbound.request.body_size = request.body_size;
    if (request.headers.Count("range") > 0)
      outbound.request.headers.Set("Range", request.headers.Get("range"));
    try {
      TransferReply filter;
      co_return co_await Relay(exchange, *services_, outbound, filter);
    } catch (const RemoteReply::Moved& moved) {
      if (transfer.action != "download" || redirects == kMaxRedirects)
        throw HttpError(RefusalCode::kUpstreamFailed, "the LFS server redirects without end");
      const Link next = SafeLink(moved.location(), transfer.link.origin);
      if (next.origin != transfer.link.origin) transfer.headers = Headers();
      transfer.link = next;
    }
  }
}

}  // namespace cordon::gateway::git
