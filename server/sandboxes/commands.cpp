#include "server/sandboxes/commands.h"

#include <unistd.h>

namespace cordon::server {
namespace {

Task<> KeepOutput(Completed* completed, size_t limit, std::string_view bytes) {
  completed->output += bytes;
  const size_t excess = completed->output.size() - std::min(limit, completed->output.size());
  completed->output.erase(0, excess);
  completed->lost_bytes += excess;
  co_return;
}

// Then waits to be cancelled.
Task<> FeedFile(int file, Fd pipe) {
  const uint64_t size = file < 0 ? 0 : StatusOf(file).st_size;
  const client::Sink sink = file < 0 ? client::Sink() : client::SinkTo(*pipe);
  try {
    for (uint64_t at = 0; at < size; at += 64 * kKiB) {
      const std::string piece = TextOf(Extent{file, at, std::min(64 * kKiB, size - at)});
      co_await sink(piece);
    }
  } catch (const Error& error) {
    if (!client::IsBrokenPipe(error)) throw;
  }
  pipe = {};
  while (true) co_await client::WhenReadable(-1);
}

Task<> AwaitStatus(client::Exec& exec, Completed& completed) { completed.status = co_await exec.Wait(); }

}  // namespace

Task<Completed> Complete(Instance instance, client::Environment environment, CommandOrder order) {
  client::Exec exec(std::move(instance), std::move(environment), std::move(order.exec));
  co_await exec.Open();
  Completed completed;
  Pipe input = order.input ? client::MakeCommandPipe() : Pipe();
  client::CommandIo io;
  io.input = std::move(input.read);
  io.output = std::bind_front(KeepOutput, &completed, order.output_limit);
  io.merges_errors = true;
  exec.Start(std::move(io));
  co_await Race(AwaitStatus(exec, completed),
                Race(FeedFile(*order.input, std::move(input.write)), Sleep(order.limit)));
  co_return completed;
}

}  // namespace cordon::server
