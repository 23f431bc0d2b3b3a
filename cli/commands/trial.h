#pragma once

#include "cli/tty/foreground.h"
#include "client/session/github_app.h"
#include "client/session/plan.h"
#include "common/host/instance.h"

namespace cordon::cli {

// The CLI's side of a live run: its channels to the launcher and the gateway. The run lasts no longer than
// this.
class Attachment : Immovable {
 public:
  // `request` needs only its name and its flags.
  Attachment(const Instance& instance, const RunPlan& plan, RunRequest request);
  // The run ends first, so that the gateway gets to revoke its tokens.
  ~Attachment() { launcher_.Close(); }

  SharedChannel& launcher() { return launcher_; }
  int gateway_fd() const { return gateway_->fd(); }
  TokenMint& mint() { return *mint_; }
  Envelope Receive() { return launcher_.Receive("the launcher has stopped, and the run with it"); }

 private:
  SharedChannel launcher_;
  std::optional<Channel> gateway_;
  std::optional<TokenMint> mint_;
};

// A run of Cordon's own, with none of the caller's streams. Its stdout and stderr are one pipe.
class Trial : Immovable {
 public:
  // The run ended before its command could start.
  class Failed : public Error {
   public:
    explicit Failed(const RunEnded& ended) : Error(ended.cause), id_(ended.id) {}
    const std::string& id() const { return id_; }

   private:
    std::string id_;
  };

  Trial(const Instance& instance, Policy policy, std::vector<std::string> command);

  const SandboxReady& sandbox() const { return sandbox_; }
  // Without its newline. Empty at the end.
  std::string ReadLine() const;
  // Closes its input, and waits for it to end.
  RunEnded Finish();
  // Once it has finished.
  const std::string& output() const { return output_; }

 private:
  RunPlan plan_;
  Attachment run_;
  SandboxReady sandbox_;

  Fd input_;
  Fd printed_;
  std::string output_;
};

// Runs `true`, and leaves no record that `last` would then mean. Throws if it does not succeed.
void RunNothing(const Instance& instance, Policy policy);

}  // namespace cordon::cli
