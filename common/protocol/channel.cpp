#include "common/protocol/channel.h"

#include <sys/socket.h>

#include <array>
#include <bit>

namespace cordon {
namespace {

constexpr size_t kMaxFds = 128;
constexpr std::chrono::seconds kPatience{10};

using Length = std::array<char, sizeof(uint32_t)>;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxFds * sizeof(int))> bytes{};
};

ssize_t SendWithFds(int socket, std::span<char> bytes, std::span<const int> fds) {
  iovec data{bytes.data(), bytes.size()};
  msghdr header{.msg_iov = &data, .msg_iovlen = 1};
  ControlBuffer control;
  if (!fds.empty()) {
    header.msg_control = control.bytes.data();
    header.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(fds.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), fds.data(), fds.size_bytes());
  }
  return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT);
}

}  // namespace

ssize_t ReceiveWithFds(int socket, std::span<char> buffer, std::vector<Fd>& fds) {
  iovec data{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const ssize_t size = recvmsg(socket, &header, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (size < 0) return size;
  for (cmsghdr* item = CMSG_FIRSTHDR(&header); item; item = CMSG_NXTHDR(&header, item)) {
    if (item->cmsg_level != SOL_SOCKET || item->cmsg_type != SCM_RIGHTS) continue;
    for (size_t at = 0; CMSG_LEN(at) < item->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(item) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  return size;
}

std::vector<int> Borrow(const std::vector<Fd>& fds) {
  std::vector<int> numbers;
  numbers.reserve(fds.size());
  for (const Fd& fd : fds) numbers.push_back(*fd);
  return numbers;
}

void Channel::Send(const Message& message, const std::vector<int>& fds) {
  std::string frame = Encode(message);
  if (frame.size() > kMaxMessage || fds.size() > kMaxFds) Fail("a message for {} is too large", peer_);
  const auto length = std::bit_cast<Length>(static_cast<uint32_t>(frame.size()));
  frame.insert(0, length.data(), length.size());

  const auto deadline = Clock::now() + kPatience;
  std::span<const int> unsent_fds = fds;
  for (std::span<char> rest = frame; !rest.empty();) {
    const ssize_t size = SendWithFds(*socket_, rest, unsent_fds);
    if (size < 0 && errno == EAGAIN) {
      if (!AwaitWritable(*socket_, deadline)) Fail("{} is not listening", peer_);
      continue;
    }
    rest = rest.subspan(Check(size, "write to {}", peer_));
    unsent_fds = {};
  }
}

bool Channel::TrySend(const Message& message, const std::vector<int>& fds) noexcept {
  try {
    Send(message, fds);
    return true;
  } catch (const std::exception&) {
    return false;
  }
}

bool Channel::Fill(std::span<char> buffer, std::vector<Fd>& fds, Clock::time_point deadline) {
  while (!buffer.empty()) {
    const ssize_t size = ReceiveWithFds(*socket_, buffer, fds);
    if (fds.size() > kMaxFds) Fail("{} sent too many descriptors", peer_);
    if (size == 0 || (size < 0 && errno == ECONNRESET)) return false;
    if (size < 0 && errno == EAGAIN) {
      if (!AwaitReadable(*socket_, deadline)) Fail("{} stopped in the middle of a message", peer_);
      continue;
    }
    buffer = buffer.subspan(Check(size, "read from {}", peer_));
  }
  return true;
}

std::optional<Envelope> Channel::Receive(Clock::time_point deadline) {
  if (!AwaitReadable(*socket_, deadline)) Fail("{} did not answer in time", peer_);
  deadline = Clock::now() + kPatience;

  std::vector<Fd> fds;
  Length length{};
  if (!Fill(length, fds, deadline)) return std::nullopt;
  const auto size = std::bit_cast<uint32_t>(length);
  if (size > max_message_) Fail("{} sent a message of more than {} bytes", peer_, max_message_);
  std::string frame(size, '\0');
  if (!Fill(frame, fds, deadline)) return std::nullopt;
  try {
    return Envelope{Decode(frame), std::move(fds)};
  } catch (const std::exception&) {
    Fail("{} sent a message that cannot be read; after an upgrade, run `sudo cordon down && sudo cordon up`",
         peer_);
  }
}

}  // namespace cordon
