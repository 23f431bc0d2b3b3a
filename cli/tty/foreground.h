#pragma once

#include "cli/tty/streams.h"
#include "cli/tty/terminal.h"
#include "common/protocol/channel.h"

namespace cordon::cli {

// A channel that several threads send on. Once it is closed, what they send is dropped.
class SharedChannel : Immovable {
 public:
  explicit SharedChannel(Channel channel) : channel_(std::move(channel)) {}

  int fd() const { return channel_.fd(); }
  void Send(const Message& message, const std::vector<int>& fds = {});
  // The next message, unless it is bad news. `loss` is the error if the other end has gone.
  Envelope Receive(std::string_view loss);
  void Close() const;

 private:
  std::mutex mutex_;
  Channel channel_;
};

bool HasTerminal();

// Starts a command in a sandbox, and makes it behave as the shell's own foreground job would.
class Foreground : Immovable {
 public:
  // Threads that were started before it must have every signal blocked.
  Foreground(SharedChannel& channel, StartCommand start, Fd terminal, OutputPath& output);
  // Closes the channel first, or the output that the members wait for would never end.
  ~Foreground() { channel_->Close(); }

  // Readable when OnSignal has work.
  int fd() const { return *signals_; }
  void OnSignal();
  void OnSuspended();
  // Returns whether all the output was delivered.
  bool Finish(bool was_killed);

 private:
  void Suspend();

  SharedChannel* channel_;
  Fd signals_;
  PipedStreams streams_;
  std::optional<Terminal> terminal_;
};

}  // namespace cordon::cli
