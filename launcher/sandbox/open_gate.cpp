#include "launcher/sandbox/open_gate.h"

#include <sys/fanotify.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"

namespace cordon::launcher {
namespace {

constexpr uint64_t kOpening = FAN_OPEN_PERM | FAN_ONDIR;

}  // namespace

OpenGate::OpenGate(fs::path folder)
    : folder_(std::move(folder)),
      group_(Check(fanotify_init(FAN_CLASS_CONTENT | FAN_CLOEXEC | FAN_NONBLOCK | FAN_UNLIMITED_QUEUE |
                                     FAN_UNLIMITED_MARKS,
                                 O_RDONLY | O_NONBLOCK | O_CLOEXEC),
                   "use fanotify")) {
  Check(fanotify_mark(*group_, FAN_MARK_ADD, kOpening | FAN_EVENT_ON_CHILD, AT_FDCWD, folder_.c_str()),
        "hold up opening in the workspace");
}

void OpenGate::Bar(const std::string& name) {
  if (Fd entry{open((folder_ / name).c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)})
    barred_.push_back(std::move(entry));
  fanotify_mark(*group_, FAN_MARK_ADD | FAN_MARK_DONT_FOLLOW, kOpening, AT_FDCWD, (folder_ / name).c_str());
}

void OpenGate::Lift() {
  Check(fanotify_mark(*group_, FAN_MARK_REMOVE, kOpening | FAN_EVENT_ON_CHILD, AT_FDCWD, folder_.c_str()),
        "let the workspace be opened");
  lifted_ = true;
}

void OpenGate::Answer() {
  for (fanotify_event_metadata event{}; read(*group_, &event, sizeof event) == sizeof event;) {
    const Fd opened(event.fd);
    const auto identity = [](const Fd& file) {
      return std::pair(StatusOf(*file).st_dev, StatusOf(*file).st_ino);
    };
    const bool barred = std::ranges::count(barred_, identity(opened), identity) > 0;
    const fanotify_response answer{event.fd, static_cast<uint32_t>(barred ? FAN_DENY : FAN_ALLOW)};
    Check(write(*group_, &answer, sizeof answer), "answer fanotify");
  }
}

}  // namespace cordon::launcher
