#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/session/run.h"

namespace boost::asio {
class io_context;
}

namespace cordon::cli {

// A run of Cordon's own, for `doctor` and `verify`, driven step by step. It has none of the caller's streams,
// and its stdout and stderr are one. Destroying it ends the run.
class Trial : Immovable {
 public:
  enum class Input : uint8_t { kOpen, kEmpty };  // Only with the second can it be saved.

  // Returns once the command has started, or the run has failed.
  Trial(Policy policy, std::vector<std::string> command, client::RunOptions options = {},
        Input input = Input::kOpen);
  ~Trial();

  // Empty if the run got no sandbox.
  const std::string& id() const { return ended_ ? ended_->id : run_.id(); }
  // Set if the run ended before its command could start.
  std::optional<Failure> StartFailure() const;
  // Without its newline. Empty at the end.
  std::string ReadLine();
  client::StoredSnapshot SaveIn(const client::SnapshotDraft& draft);
  // Closes its input, and waits for it to end.
  RunEnded Finish();
  // What ReadLine has not taken.
  std::string output() const;

 private:
  Task<> Hold(Fd input);
  Task<> Keep(std::string_view bytes);
  void RunUntil(const std::function<bool()>& is_done);

  client::Run run_;
  Fd input_;
  std::string output_;
  std::optional<RunEnded> ended_;
  std::unique_ptr<asio::io_context> loop_;
};

// Runs `true`, and leaves no record that `last` would then mean. Throws if it does not succeed.
void RunNothing(Policy policy, bool cold);

// Removes the records of trials. One that cannot be removed is named on stderr.
void RemoveTrials(std::vector<std::string> ids) noexcept;

}  // namespace cordon::cli
