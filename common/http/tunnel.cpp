#include "common/http/tunnel.h"

#include "common/base/units.h"

namespace cordon {
namespace {

constexpr size_t kPiece = 128 * kKiB;
// A database's or a shell's connection may rightly be silent all day.
constexpr std::chrono::hours kTunnelIdle{24};

// Returns when the other way has ended too.
Task<> CopyOneWay(Stream& from, Stream& to, const PieceFilter& filter, bool& other_has_ended) {
  const auto buffer = std::make_unique_for_overwrite<char[]>(kPiece);
  while (true) {
    const size_t size = co_await from.ReadSome({buffer.get(), kPiece});
    if (size == 0) break;
    const std::string_view piece(buffer.get(), size);
    const std::string_view passed = filter ? filter(piece) : piece;
    co_await to.Write(passed);
  }
  to.EndWriting();
  if (std::exchange(other_has_ended, true)) co_return;
  while (true) co_await Sleep(kTunnelIdle);
}

}  // namespace

Task<> Tunnel(Stream client, Stream server, PieceFilter from_client, PieceFilter from_server) {
  client.SetIdleLimit(kTunnelIdle);
  server.SetIdleLimit(kTunnelIdle);
  bool one_has_ended = false;
  try {
    co_await Race(CopyOneWay(client, server, from_client, one_has_ended),
                  CopyOneWay(server, client, from_server, one_has_ended));
  } catch (const std::exception&) {
    client.Abort();
    server.Abort();
    throw;
  }
}

}  // namespace cordon
