#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "init/envd/users.h"

namespace cordon::envd {

// A process that a request started. It outlives that request's connection.
class Child : Immovable {
 public:
  // `request` is a StartRequest of E2B's process.proto.
  Child(const json::value& request, const Requester& requester);

  pid_t pid() const { return pid_; }
  // A ProcessInfo.
  const json::object& info() const { return info_; }

  // Sends its events to `call` and to each follower, until it has ended. Kills it at the call's deadline.
  void Lead(Call& call);
  void Follow(Call& call);
  void NoteExit(int wait_status);

  // A ProcessInput.
  void Write(const json::value& input);
  void CloseStdin();
  void Resize(const json::value& pty) const;
  void Signal(int signal) const;

 private:
  struct Output {
    Fd fd;
    const char* name;
  };

  std::vector<Fd> OpenTerminal(const json::value& pty, uid_t owner);
  std::vector<Fd> OpenPipes(bool has_stdin, uid_t owner);
  // Returns whether there was any.
  bool PassOutput(Output& output);
  void Broadcast(const char* kind, json::object event);
  void Finish(bool is_late);

  pid_t pid_ = 0;
  json::object info_;
  Fd terminal_;
  std::vector<Output> outputs_;
  Pipe exit_ = MakePipe();  // Gives the status.

  std::mutex input_mutex_;
  Fd stdin_;

  std::mutex audience_mutex_;
  std::condition_variable dismissed_;
  std::list<Call*> audience_;
  json::object end_;  // Empty until it has ended.
};

}  // namespace cordon::envd
