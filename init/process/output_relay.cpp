#include "init/process/output_relay.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/units.h"

namespace cordon::init {

OutputRelay::OutputRelay(int stream, Fd inside, Fd outside) : stream_(stream), inside_(std::move(inside)) {
  Check(fcntl(*inside_, F_SETFL, O_NONBLOCK), "unblock a pipe");
  Redirect(std::move(outside));
}

void OutputRelay::Redirect(Fd outside) {
  if (IsDone()) return;
  outside_ = std::move(outside);
  if (outside_) Check(fcntl(*outside_, F_SETFL, O_NONBLOCK), "unblock a pipe");
}

pollfd OutputRelay::Awaited() const {
  return pending_.empty() ? pollfd{*inside_, POLLIN, 0} : pollfd{*outside_, POLLOUT, 0};
}

void OutputRelay::Step() {
  if (pending_.empty()) {
    pending_.resize(std::min(64 * kKiB, allowance_));
    const ssize_t size = read(*inside_, pending_.data(), pending_.size());
    pending_.resize(std::max<ssize_t>(size, 0));
    allowance_ -= pending_.size();
    if (size == 0) Close();
  }
  if (pending_.empty() || !outside_) return;
  const ssize_t size = write(*outside_, pending_.data(), pending_.size());
  if (size > 0) pending_.erase(0, size);
  if ((size < 0 && errno != EAGAIN) || (pending_.empty() && allowance_ == 0)) Close();
}

void OutputRelay::WindDown() {
  int unread = 0;
  ioctl(*inside_, FIONREAD, &unread);
  allowance_ = unread;
  if (pending_.empty() && allowance_ == 0) Close();
}

void OutputRelay::Close() {
  inside_ = {};
  outside_ = {};
  pending_.clear();
}

}  // namespace cordon::init
