#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/host/async_io.h"
#include "client/host/environment.h"
#include "client/policy/credential_shapes.h"
#include "common/base/owned.h"
#include "common/policy/policy.h"
#include "common/protocol/run.h"

namespace cordon::client {

class OutputFilter;

// The caller's side of a command. A stream that is left unset is the command's terminal, or is empty if the
// command has none.
struct CommandIo {
  Fd input;  // The read end of a MakeCommandPipe().
  Sink output;
  Sink errors;
  bool merges_errors = false;  // stderr shares stdout's pipe, which keeps their order.
  Fd raw_output;  // In place of `output`: the write end of a pipe, past the limit and the filter.
  Sink terminal_output;

  std::function<void()> on_suspended;  // The command has stopped, as by Ctrl-Z.
  std::function<void()> on_ended;      // The command has ended, though some output may be yet to come.
};

// A pipe that a sandbox can use. It never gets the caller's own descriptors, as gVisor would change their
// flags and ignore their offsets.
Pipe MakeCommandPipe();

// One command in a sandbox, whose output passes through the limit and the filter on its way to the caller.
class Command : Immovable {
 public:
  virtual ~Command() = default;

  // `whole_group` is as a terminal sends it. Does nothing once the command has ended.
  virtual void SendSignal(int signal, bool whole_group) = 0;

  // The master side of the command's terminal, or -1. Valid until the command is started.
  int terminal() const { return *terminal_; }
  // Lets go of the terminal, so that the command is hung up once the caller has closed its own copy.
  void HangUp() { hang_up_.write = {}; }

 protected:
  Command() = default;

  // Asks for the end, because of what the command has printed.
  virtual void StopForOutput(const StopRun& reason) = 0;

  void SetTerminal(Fd master) { terminal_ = std::move(master); }
  // `always_masks` is for output that is stored.
  void SetOutputPolicy(const OutputPolicy& policy, std::optional<uint64_t> limit, bool always_masks);
  // Fills in the streams of `start`, and returns the descriptors that go with it.
  std::vector<Fd> Connect(CommandIo io, const Environment& environment, StartCommand& start);
  // The same again, for a command whose init is about to close its ends. While these are open, the output
  // does not seem to end.
  std::vector<Fd> Reconnect(StartCommand& start) const;
  // The master side of a started command's terminal. Null if it has none, or has been hung up.
  std::shared_ptr<const Fd> live_terminal() const { return live_terminal_.lock(); }
  // Passes output on until `end` has ended and all is delivered. `end` must not throw, and returns whether
  // the command exited by itself. If it did not, a reader who does not keep up is soon left behind.
  Task<> RelayOutput(Task<bool> end);
  void ReportSuspended() const;

  // Set if the limit or the filter has cut the output. That may be after the command has exited.
  const std::optional<StopRun>& stopped_by() const { return stopped_by_; }
  // Set if output was lost, other than for want of a reader.
  const std::optional<Failure>& output_failure() const { return output_failure_; }

 private:
  struct Source {
    std::shared_ptr<Fd> fd;
    Sink sink;
    bool is_terminal = false;
  };

  Task<> Pump(Source source);
  Task<> CopyOutput(const Source& source);
  Task<> Deliver(std::string_view bytes, OutputFilter& filter, const Sink& sink);
  Task<> PumpAll();
  Task<> AwaitEnd(Task<bool> end);

  CommandIo io_;
  Fd terminal_;
  std::vector<Source> sources_;
  std::array<std::weak_ptr<Fd>, 3> live_pipes_;  // By the stream.
  std::weak_ptr<Fd> live_terminal_;
  Pipe ended_;    // Closed when the command has ended.
  Pipe hang_up_;  // Closed then too, or before.
  bool is_drained_ = false;

  std::shared_ptr<const CredentialShapes> shapes_;  // Null: nothing is masked.
  bool stops_at_credential_ = false;
  std::optional<uint64_t> limit_;
  uint64_t total_ = 0;
  std::optional<StopRun> stopped_by_;
  std::optional<Failure> output_failure_;
};

}  // namespace cordon::client
