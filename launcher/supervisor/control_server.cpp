#include "launcher/supervisor/control_server.h"

#include "common/stored/report.h"
#include "common/sys/unix_socket.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxCallers = 256;
constexpr size_t kMaxWakeLocks = 512;
constexpr std::chrono::seconds kCallLimit{30};

}  // namespace

void ControlServer::AddVariables(const std::map<std::string, std::string>& more) {
  for (const auto& [name, value] : more) env_.value()[name] = value;
}

void ControlServer::Watch(Poller& poller) {
  if (!IsOpen()) return;
  for (auto caller = callers_.begin(); caller != callers_.end(); ++caller) {
    ControlConnection& connection = *caller->connection;
    if (connection.unsent() > 0) poller.OnWritable(connection.fd(), [&connection] { connection.Flush(); });
    poller.OnReadable(connection.fd(), [this, caller] {
      if (!Read(caller->connection)) callers_.erase(caller);
    });
    poller.At(caller->deadline, [this, caller] { callers_.erase(caller); });
  }
  sessions_.Watch(poller);
  for (auto lock = wake_locks_.begin(); lock != wake_locks_.end(); ++lock)
    poller.OnReadable(**lock, [this, lock] { wake_locks_.erase(lock); });
  if (callers_.size() == kMaxCallers) return;
  poller.OnReadable(*listener_, [this] {
    if (Fd socket = Accept(*listener_)) {
      callers_.push_back(
          {std::make_shared<ControlConnection>(std::move(socket), "a client", kMiB), After(kCallLimit)});
    }
  });
}

bool ControlServer::Read(const std::shared_ptr<ControlConnection>& connection) {
  std::optional<ControlConnection::Incoming> request;
  try {
    request = connection->TryReceive();
    if (const auto* grant = request ? request->As<Grant>() : nullptr)
      gateway_->Apply(*grant, [connection](const std::string& text) { connection->Post(TextReply{text}); });
  } catch (const Error& error) {
    connection->Post(Failure::Of(error));
    return false;
  }
  if (!request) return !connection->closed();
  const bool wakes = run_->assignment.run.IsInPauseGrace() ? request->As<SignalRun>() != nullptr
                                                           : request->As<StatusQuery>() == nullptr;
  if (wakes) run_->parking.Wake();

  InitChannel& init = run_->sandbox.init();
  std::vector<Fd>& fds = request->fds;
  std::visit(Overloaded{
                 [&](StatusQuery /*query*/) { connection->Post(Status()); },
                 [&](const SignalRun& signal) {
                   init.Post(SignalCommand{signal.signal});
                   connection->Post(Ok{});
                 },
                 [&](const ExecRequest& exec) {
                   if (!fds.empty()) sessions_.Add(exec, std::move(fds.front()), *env_);
                 },
                 [&](const Splice& splice) {
                   if (fds.size() == 2 && splice.run.empty() && wake_locks_.size() < kMaxWakeLocks) {
                     wake_locks_.push_back(std::move(fds.back()));
                     fds.pop_back();
                   } else {
                     run_->serves_others = true;
                     run_->recorder.Write("arrival", {{"from", splice.run}, {"port", splice.port}});
                   }
                   if (init.unsent() == 0) init.Post(splice, Borrow(fds));
                 },
                 [](const Grant& /*answered once the gateway confirms it*/) {},
             },
             request->message);
  return true;
}

RunStatus ControlServer::Status() const {
  const auto [sent, received] = run_->sandbox.Traffic();
  const RunEnded& summary = run_->outcome.summary();
  std::optional<double> budget = run_->policy().limits.budget;
  if (budget) *budget += gateway_->grants().Dollars();
  return {.parked = run_->parking.IsParked(),
          .cpu_us = run_->sandbox.CpuMicroseconds(),
          .memory = run_->sandbox.MemoryInUse(),
          .sent = sent,
          .received = received,
          .spend = summary.spend,
          .budget = budget,
          .refused = CountRefusals(summary),
          .last_refusal = gateway_->last_refusal(),
          .asking = gateway_->asking(),
          .grants = gateway_->grants().Describe()};
}

}  // namespace cordon::launcher
