#pragma once

#include "common/base/owned.h"
#include "common/host/instance.h"
#include "common/protocol/channel.h"

namespace cordon::launcher {

Channel ConnectToNetplane(const Instance& instance);

// The run's part of the network. The lease lasts as long as this process, whatever becomes of the netplane.
class Network : Immovable {
 public:
  Network(const Instance& instance, const std::string& run);

  const LeaseGranted& lease() const { return lease_; }
  int network_namespace() const { return *fds_.at(0); }
  // We hold them to the end, so that no host service can take an admitted port when the gateway dies.
  std::vector<int> GatewaySockets() const { return {*fds_.at(1), *fds_.at(2), *fds_.at(3)}; }

  template <class Answer>
  Answer Ask(const Message& request) {
    return std::get<Answer>(Exchange(request));
  }

  // Readable when the netplane has news, or has gone. Negative while it is away.
  int fd() const { return netplane_ ? netplane_->fd() : -1; }
  void Receive();
  std::vector<Message> TakeNews() { return std::exchange(news_, {}); }
  // Finds a netplane that has restarted. Throws if it did not keep the lease.
  void Resume();
  // Bytes from the sandbox, and to it.
  std::pair<uint64_t, uint64_t> Traffic() const;

 private:
  Message Exchange(const Message& request);

  const Instance* instance_;
  std::string link_;
  std::optional<Channel> netplane_;
  std::vector<Fd> fds_;
  LeaseGranted lease_;
  std::vector<Message> news_;
};

}  // namespace cordon::launcher
