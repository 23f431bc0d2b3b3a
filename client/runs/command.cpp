#include "client/runs/command.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include <boost/asio/this_coro.hpp>

#include "client/runs/output_filter.h"
#include "common/sys/files.h"

namespace cordon::client {
namespace {

constexpr size_t kOutputPiece = 64 * kKiB;
// A person must see a prompt, though the filter holds back a line until it ends.
constexpr std::chrono::milliseconds kPromptDelay{30};
// How long a reader has for the rest of the output of a command that was ended.
constexpr std::chrono::seconds kReaderGrace{1};

Task<> Discard(std::string_view /*bytes*/) { co_return; }

}  // namespace

Pipe MakeCommandPipe() {
  Pipe pipe = MakePipe();
  Check(fchmod(*pipe.read, 0666), "open up a pipe");  // Or the agent, who does not own it, has no /dev/stdin.
  return pipe;
}

void Command::SetOutputPolicy(const OutputPolicy& policy, std::optional<uint64_t> limit, bool always_masks) {
  if (always_masks || policy.live != "pass") shapes_ = std::make_shared<CredentialShapes>(policy.patterns);
  stops_at_credential_ = policy.live == "stop";
  limit_ = limit;
}

std::vector<Fd> Command::Connect(CommandIo io, const Environment& environment, StartCommand& start) {
  io_ = std::move(io);
  ended_ = MakePipe();
  std::vector<Fd> ends;
  const auto add_end = [&](Fd end) {
    ends.push_back(std::move(end));
    return static_cast<int>(ends.size() - 1);
  };
  const auto add_output = [&](int stream, const Sink& sink) {
    if (!sink && terminal_) return StartCommand::kTerminal;
    Pipe pipe = MakeCommandPipe();
    Check(fcntl(*pipe.read, F_SETFL, O_NONBLOCK), "unblock a pipe");
    sources_.push_back({std::make_shared<Fd>(std::move(pipe.read)), sink ? sink : Discard});
    live_pipes_.at(stream) = sources_.back().fd;
    return add_end(std::move(pipe.write));
  };
  if (!io_.input && !terminal_) io_.input = MakeCommandPipe().read;
  start.streams[STDIN_FILENO] = io_.input ? add_end(std::move(io_.input)) : StartCommand::kTerminal;
  start.streams[STDOUT_FILENO] =
      io_.raw_output ? add_end(std::move(io_.raw_output)) : add_output(STDOUT_FILENO, io_.output);
  start.streams[STDERR_FILENO] =
      io_.merges_errors ? start.streams[STDOUT_FILENO] : add_output(STDERR_FILENO, io_.errors);
  if (!terminal_) return ends;

  for (const char* name : {"TERM", "COLORTERM"}) {
    if (!environment.Get(name).empty()) start.env.try_emplace(name, environment.Get(name));
  }
  Check(fcntl(*terminal_, F_SETFL, O_NONBLOCK), "unblock the sandbox's terminal");
  hang_up_ = MakePipe();
  sources_.push_back({std::make_shared<Fd>(std::move(terminal_)),
                      io_.terminal_output ? io_.terminal_output : Discard, true});
  live_terminal_ = sources_.back().fd;
  return ends;
}

std::vector<Fd> Command::Reconnect(StartCommand& start) const {
  std::vector<Fd> ends;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    const auto pipe = live_pipes_.at(stream).lock();
    start.streams.at(stream) = static_cast<int>(ends.size());
    if (pipe) {
      ends.push_back(Open(PathOf(**pipe), O_WRONLY));
    } else if (stream == STDERR_FILENO && io_.merges_errors) {
      start.streams.at(stream) = start.streams[STDOUT_FILENO];
    } else if (live_terminal()) {
      start.streams.at(stream) = StartCommand::kTerminal;
    } else {
      ends.push_back(MakePipe().write);  // Its reader has gone.
    }
  }
  return ends;
}

void Command::ReportSuspended() const {
  if (io_.on_suspended) io_.on_suspended();
}

Task<> Command::Deliver(std::string_view bytes, OutputFilter& filter, const Sink& sink) {
  if (stopped_by_) co_return;  // The run is ending, and must not be held up.
  const uint64_t before = std::exchange(total_, total_ + bytes.size());
  const std::string_view piece = limit_ ? bytes.substr(0, *limit_ - std::min(before, *limit_)) : bytes;
  const std::string masked = shapes_ ? filter.Feed(piece) : "";
  const std::string_view passed = shapes_ ? masked : piece;
  if (!passed.empty()) co_await sink(passed);
  if (stopped_by_) co_return;
  if (stops_at_credential_ && filter.HasFound()) {
    stopped_by_ = {Code::kOutputFilter, "the output filter, which saw a credential"};
  } else if (piece.size() < bytes.size()) {
    stopped_by_ = {Code::kOutputLimit, fmt::format("the limit of {} on its output", FormatSize(*limit_))};
  }
  if (stopped_by_) StopForOutput(*stopped_by_);
}

// Once the command has ended, all that it wrote is in the pipe, so an empty one is as good as a closed one.
Task<> Command::CopyOutput(const Source& source) {
  OutputFilter filter(shapes_);
  std::array<pollfd, 2> fds{};
  fds[0] = {**source.fd, POLLIN, 0};
  fds[1] = {source.is_terminal ? *hang_up_.read : *ended_.read, POLLIN, 0};
  for (bool may_hold_prompt = false, is_open = true; is_open;) {
    const bool is_ready = co_await WhenReady(fds, may_hold_prompt ? After(kPromptDelay) : kNever);
    may_hold_prompt = is_ready && shapes_ && source.is_terminal;
    if (is_ready) {
      const auto buffer = std::make_unique_for_overwrite<char[]>(kOutputPiece);
      const ssize_t size = read(**source.fd, buffer.get(), kOutputPiece);
      is_open = size > 0 || (size < 0 && errno == EAGAIN && fds[1].revents == 0);
      if (size > 0) co_await Deliver(std::string_view(buffer.get(), size), filter, source.sink);
    }
    const std::string held = is_ready && is_open ? "" : filter.Flush();
    if (!held.empty()) co_await source.sink(held);
  }
}

// If the caller's side fails, closing the source passes that on to the command as a broken pipe.
Task<> Command::Pump(Source source) {
  const Source own = std::move(source);
  const asio::cancellation_state state = co_await asio::this_coro::cancellation_state;
  try {
    co_await CopyOutput(own);
  } catch (const std::exception& error) {
    if (state.cancelled() != asio::cancellation_type::none) co_return;  // The reader was too slow.
    const auto* known = dynamic_cast<const Error*>(&error);
    if (!(known && IsBrokenPipe(*known)) && !own.is_terminal) output_failure_ = Failure::Of(error);
  }
}

Task<> Command::PumpAll() {
  std::optional<Task<>> all;
  for (Source& source : sources_)
    all.emplace(all ? Both(std::move(*all), Pump(std::move(source))) : Pump(std::move(source)));
  if (all) co_await std::move(*all);
  is_drained_ = true;
  co_await WhenReadable(*ended_.read);
}

Task<> Command::AwaitEnd(Task<bool> end) {
  const bool exited_by_itself = co_await std::move(end);
  ended_.write = {};
  hang_up_.write = {};
  if (io_.on_ended) io_.on_ended();
  if (!is_drained_) co_await WhenReadable(-1, exited_by_itself ? kNever : After(kReaderGrace));
}

Task<> Command::RelayOutput(Task<bool> end) { return Race(PumpAll(), AwaitEnd(std::move(end))); }

}  // namespace cordon::client
