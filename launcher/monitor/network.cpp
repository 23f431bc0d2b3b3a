#include "launcher/monitor/network.h"

#include <sstream>

#include "common/host/daemon.h"

namespace cordon::launcher {

Channel ConnectToNetplane(const Instance& instance) {
  Fd socket = Connect(instance.Socket(kNetplane));
  if (!socket) Fail("the netplane is not running; start it: sudo cordon up");
  return {std::move(socket), "the netplane"};
}

Network::Network(const Instance& instance, const std::string& run)
    : instance_(&instance),
      link_("cordon-" + run),
      netplane_(ConnectToNetplane(instance)),
      lease_(netplane_->Ask<LeaseGranted>(LeaseRequest{run}, &fds_)) {}

Message Network::Exchange(const Message& request) {
  while (netplane_ && AwaitReadable(fd(), Clock::now())) Receive();
  Resume();
  if (!netplane_) netplane_ = ConnectToNetplane(*instance_);
  netplane_->Send(request);
  for (const auto deadline = Clock::now() + std::chrono::seconds(10);;) {
    auto answer = netplane_->Receive(deadline);
    if (!answer) Fail("the netplane has stopped");
    if (const auto* failure = answer->As<Failure>()) throw Error(failure->message);
    if (!answer->As<PacketDropped>() && !answer->As<Tripped>()) return std::move(answer->message);
    news_.push_back(std::move(answer->message));
  }
}

void Network::Receive() {
  if (auto news = netplane_->Receive()) {
    news_.push_back(std::move(news->message));
  } else {
    netplane_.reset();
  }
}

void Network::Resume() {
  Fd socket = netplane_ ? Fd() : Connect(instance_->Socket(kNetplane));
  if (!socket) return;
  Channel netplane(std::move(socket), "the netplane");
  auto answer = netplane.TrySend(LeaseResume{}) ? netplane.Receive() : std::nullopt;
  if (answer && answer->As<Failure>()) Fail("the netplane has restarted without this run's lease");
  if (answer) netplane_ = std::move(netplane);
}

std::pair<uint64_t, uint64_t> Network::Traffic() const {
  const std::string table = ReadFile("/proc/self/net/dev");
  const size_t row = table.find(link_ + ":");
  if (row == std::string::npos) return {};
  std::istringstream numbers(table.substr(row + link_.size() + 1));
  std::array<uint64_t, 9> columns{};
  for (uint64_t& column : columns) numbers >> column;
  return {columns.front(), columns.back()};
}

}  // namespace cordon::launcher
