#include "init/envd/watches.h"

#include <sys/inotify.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "common/base/text.h"
#include "common/base/units.h"
#include "init/envd/files.h"

namespace cordon::envd {
namespace {

constexpr auto kEventTypes = std::to_array<std::pair<uint32_t, const char*>>({
    {IN_CREATE | IN_MOVED_TO, "EVENT_TYPE_CREATE"},
    {IN_MODIFY, "EVENT_TYPE_WRITE"},
    {IN_DELETE, "EVENT_TYPE_REMOVE"},
    {IN_MOVED_FROM, "EVENT_TYPE_RENAME"},
    {IN_ATTRIB, "EVENT_TYPE_CHMOD"},
});

class Watch {
 public:
  Watch(const Request& request, const json::value& message)
      : inotify_(Check(inotify_init1(IN_NONBLOCK | IN_CLOEXEC), "watch a folder")),
        top_(RequireFolder(Requester(request).Resolve(TextOf(Field(message, "path"))))),
        is_recursive_(Field(message, "recursive") == true),
        includes_entries_(Field(message, "includeEntry") == true) {
    Add("", nullptr);
  }

  int fd() const { return *inotify_; }

  // FilesystemEvents of E2B's filesystem.proto. It does not wait.
  json::array Take() {
    json::array events;
    alignas(inotify_event) std::array<char, 16 * kKiB> buffer{};
    for (ssize_t size = 0; (size = read(*inotify_, buffer.data(), buffer.size())) > 0;) {
      for (ssize_t at = 0; at < size;) {
        const auto* event = reinterpret_cast<const inotify_event*>(&buffer.at(at));
        if (event->len > 0) Describe(event->mask, folders_[event->wd] / event->name, events);
        at += static_cast<ssize_t>(sizeof *event + event->len);
      }
    }
    return events;
  }

 private:
  // With `events`, the folder is new, and what it holds was made before anything could watch.
  void Add(const fs::path& below, json::array* events) {
    const int watch = inotify_add_watch(*inotify_, (top_ / below).c_str(),
                                        IN_CREATE | IN_MOVE | IN_MODIFY | IN_DELETE | IN_ATTRIB | IN_ONLYDIR);
    const Fd folder(open((top_ / below).c_str(), O_PATH | O_CLOEXEC));
    if (watch < 0 || !folder) return;  // It has gone.
    folders_[watch] = below;
    for (const FolderEntry& entry : is_recursive_ ? ListFolder(*folder) : std::vector<FolderEntry>()) {
      if (events)
        Describe(entry.type == S_IFREG ? IN_CREATE | IN_MODIFY : IN_CREATE, below / entry.name, *events);
      if (entry.type == S_IFDIR) Add(below / entry.name, events);
    }
  }

  void Describe(uint32_t mask, const fs::path& name, json::array& events) {
    for (const auto& [bits, type] : kEventTypes) {
      if ((mask & bits) == 0) continue;
      json::object& event =
          events.emplace_back(json::object{{"name", name.native()}, {"type", type}}).as_object();
      try {
        if (includes_entries_ && (mask & (IN_DELETE | IN_MOVED_FROM)) == 0)
          event["entry"] = DescribeEntry(top_ / name);
      } catch (const Error&) {
        event.erase("entry");  // It has gone since.
      }
    }
    if (is_recursive_ && (mask & IN_ISDIR) != 0 && (mask & (IN_CREATE | IN_MOVED_TO)) != 0)
      Add(name, &events);
  }

  Fd inotify_;
  fs::path top_;
  bool is_recursive_;
  bool includes_entries_;
  std::map<int, fs::path> folders_;
};

struct Watchers {
  std::mutex mutex;
  std::map<std::string, Watch> by_id;

  auto Find(const json::value& message) {
    const auto found = by_id.find(std::string(TextOf(Field(message, "watcherId"))));
    if (found == by_id.end()) throw RpcError("not_found", "there is no such watcher");
    return found;
  }
};

Watchers& TheWatchers() {
  static Watchers watchers;
  return watchers;
}

}  // namespace

void WatchDir(Call& call) {
  Watch watch(call.request(), call.ReadMessage());
  bool is_heard = call.SendMessage({{"start", json::object()}});
  while (is_heard) {
    const auto ready = AwaitReadable(std::array{call.socket(), watch.fd()},
                                     std::min(call.deadline(), After(call.KeepAliveInterval())));
    if (ready == call.socket()) break;
    if (Clock::now() >= call.deadline()) throw RpcError("deadline_exceeded", "the watch's time is up");
    if (!ready) is_heard = call.SendMessage({{"keepalive", json::object()}});
    for (const json::value& event : watch.Take()) is_heard = call.SendMessage({{"filesystem", event}});
  }
  call.EndStream();
}

void CreateWatcher(Call& call) {
  Watch watch(call.request(), call.ReadJson());
  const std::string id = RandomHex(8);
  const std::scoped_lock lock(TheWatchers().mutex);
  TheWatchers().by_id.emplace(id, std::move(watch));
  call.Respond({{"watcherId", id}});
}

void GetWatcherEvents(Call& call) {
  const json::value message = call.ReadJson();
  const std::scoped_lock lock(TheWatchers().mutex);
  call.Respond({{"events", TheWatchers().Find(message)->second.Take()}});
}

void RemoveWatcher(Call& call) {
  const json::value message = call.ReadJson();
  const std::scoped_lock lock(TheWatchers().mutex);
  TheWatchers().by_id.erase(TheWatchers().Find(message));
  call.Respond(json::object());
}

}  // namespace cordon::envd
