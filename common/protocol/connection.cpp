#include "common/protocol/connection.h"

#include <algorithm>
#include <bit>

#include "common/sys/unix_socket.h"

namespace cordon {
namespace {

using Length = std::array<char, sizeof(uint32_t)>;

constexpr size_t kMaxUnsentBytes = 2 * Connection::kMaxMessage;
constexpr size_t kMaxUnsentWithFds = 1024;  // Frames, past which none with descriptors is queued.
// A claimed length gets memory only as its bytes arrive.
constexpr size_t kLargestRead = 256 * kKiB;

}  // namespace

void Connection::FailAsGone() const {
  throw Error(Code::kPeerGone, peer_ + " has stopped", {{"part", peer_}});
}

void Connection::FailAsLate() const {
  throw Error(Code::kNoAnswer, peer_ + " did not answer in time", {{"part", peer_}});
}

bool Connection::Write(Outgoing& frame, const std::vector<int>& fds) {
  while (!broken_ && frame.sent < frame.bytes.size()) {
    const ssize_t size = SendWithFds(*socket_, std::span(frame.bytes).subspan(frame.sent),
                                     frame.sent == 0 ? std::span(fds) : std::span<const int>());
    if (size < 0 && errno == EAGAIN) return false;
    broken_ = size < 0 && (errno == EPIPE || errno == ECONNRESET || !socket_);
    if (!broken_) frame.sent += Check(size, "write to {}", peer_);
  }
  return true;
}

void Connection::PostDocument(Document document, const std::vector<int>& fds) {
  Outgoing frame{std::move(document).Serialize()};
  if (frame.bytes.size() > kMaxMessage || fds.size() > kMaxFds) {
    Fail("a message for {} is larger than the limit of {} and {} descriptors", peer_, FormatSize(kMaxMessage),
         kMaxFds);
  }
  const auto length = std::bit_cast<Length>(static_cast<uint32_t>(frame.bytes.size()));
  frame.bytes.insert(0, length.data(), length.size());

  Flush();
  if (outgoing_.empty() && Write(frame, fds)) return;
  if (unsent_ + frame.bytes.size() > kMaxUnsentBytes ||
      (!fds.empty() && outgoing_.size() >= kMaxUnsentWithFds))
    FailAsLate();
  if (frame.sent == 0) std::ranges::transform(fds, std::back_inserter(frame.fds), Duplicate);
  unsent_ += frame.bytes.size();
  outgoing_.push_back(std::move(frame));
}

void Connection::Flush() {
  while (!outgoing_.empty() && Write(outgoing_.front(), Borrow(outgoing_.front().fds))) {
    unsent_ -= outgoing_.front().bytes.size();
    outgoing_.pop_front();
  }
}

void Connection::Flush(Clock::time_point deadline) {
  for (Flush(); !outgoing_.empty(); Flush()) {
    if (!AwaitWritable(*socket_, deadline)) FailAsLate();
  }
  if (broken_) FailAsGone();
}

// Never past the frame's end, so that the socket stays readable for as long as another waits.
bool Connection::Fill(size_t size) {
  while (!closed_ && incoming_.size() < size) {
    const size_t had = incoming_.size();
    incoming_.resize(std::min(size, had + kLargestRead));
    const ssize_t count = ReceiveWithFds(*socket_, std::span(incoming_).subspan(had), incoming_fds_);
    incoming_.resize(had + std::max<ssize_t>(count, 0));
    if (incoming_fds_.size() > kMaxFds) Fail(Code::kProtocolError, "{} sent too many descriptors", peer_);
    if (count < 0 && errno == EAGAIN) return false;
    closed_ = count == 0 || (count < 0 && (errno == ECONNRESET || !socket_));
    if (!closed_) Check(count, "read from {}", peer_);
  }
  return !closed_;
}

std::optional<Connection::Frame> Connection::TryReceiveFrame() {
  if (!Fill(sizeof(Length))) return std::nullopt;
  Length length{};
  incoming_.copy(length.data(), length.size());
  const auto size = std::bit_cast<uint32_t>(length);
  if (size > max_received_)
    Fail(Code::kProtocolError, "{} sent a message of more than {} bytes", peer_, max_received_);
  if (!Fill(sizeof(Length) + size)) return std::nullopt;

  const std::string bytes = std::exchange(incoming_, {});
  Frame frame{.fds = std::exchange(incoming_fds_, {})};
  try {
    frame.document = Document::Parse(std::string_view(bytes).substr(sizeof(Length)));
  } catch (const Error&) {
    Fail(Code::kProtocolError, "{} sent a message that cannot be read", peer_);
  }
  framing_ = frame.document.framing;
  return frame;
}

}  // namespace cordon
