#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "common/base/error.h"
#include "common/http/async.h"
#include "common/http/tls.h"
#include "common/sys/fd.h"

namespace cordon {

// A non-blocking socket, with or without TLS. One task may read while another writes. An operation fails when
// nothing has moved either way for the idle limit. A copy is another handle to the same socket.
class Stream {
 public:
  Stream(const Executor& executor, Fd socket, std::chrono::milliseconds idle_limit);

  int fd() const;
  void SetIdleLimit(std::chrono::milliseconds limit);

  // For a socket whose connect() is under way.
  Task<> AwaitConnected();
  Task<> StartTls(TlsSession session);
  // Whether the TLS handshake chose it.
  bool SpeaksHttp2() const;

  // Returns 0 at the end.
  Task<size_t> ReadSome(std::span<char> buffer);
  // Returns when the kernel has taken it all, which is how a slow reader slows the writer.
  Task<> Write(std::string_view bytes);

  // What has arrived and is not yet read, without TLS.
  std::string Peek(size_t most) const;
  // Tells the peer that nothing more will come.
  void EndWriting();
  // The limiter gets the size of each write beforehand. If it returns false, the connection is shut down.
  void SetWriteLimiter(std::function<bool(size_t)> write_limiter);

  // Both wait without limit.
  Task<> AwaitReadable();
  // False if it is cancelled first. That is how most calls end, and an exception would be slow.
  Task<bool> AwaitHangUp();

  bool HasHungUp() const;
  // Whether the peer has neither closed nor sent anything.
  bool IsQuiet() const;
  // Makes the close a reset, so that the peer cannot take it for a proper end.
  void Abort() const;

 private:
  class Socket;
  std::shared_ptr<Socket> socket_;
};

}  // namespace cordon
