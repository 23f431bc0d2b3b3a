#include "client/image/cache.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "client/git/scratch_repository.h"
#include "client/host/users.h"
#include "client/image/unpack.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

// Each user has their own, so that no one's image can affect another's. It holds a folder for each digest,
// with `rootfs`, `config.json`, and `sources`: a line for each reference that stands for it.
fs::path ImageCache(const Environment& environment) {
  const auto user = FindUser(geteuid());
  // sudo may keep HOME, and root must not write there.
  const auto named = StatusAt(AT_FDCWD, environment.Get("HOME") + "/.");
  const bool is_own_home = !environment.Get("HOME").empty() && named && named->st_uid == geteuid();
  const fs::path home = is_own_home || !user ? environment.Get("HOME") : user->home;
  const fs::path cache = environment.Absolute((environment.Get("XDG_CACHE_HOME").empty()
                                                   ? home / ".cache"
                                                   : fs::path(environment.Get("XDG_CACHE_HOME"))) /
                                              "cordon/images-1");
  MakeFolder(cache, 0700);
  return cache;
}

std::vector<fs::path> CachedImages(const Environment& environment) {
  std::vector<fs::path> folders;
  for (const fs::path& folder : fs::directory_iterator(ImageCache(environment))) {
    if (folder.filename().native().size() == 64) folders.push_back(folder);
  }
  std::ranges::sort(folders);
  return folders;
}

std::vector<std::string> SourcesOf(const fs::path& folder) {
  const std::string text = ReadFile(folder / "sources");
  const auto lines = Split(Trim(text), '\n');
  return text.empty() ? std::vector<std::string>() : std::vector<std::string>(lines.begin(), lines.end());
}

// With a file's stamp, as the same path may come to hold another image.
std::string SourceKey(const std::string& reference) {
  if (!reference.starts_with('/')) return reference;
  const fs::path file =
      fs::is_directory(reference) ? fs::path(reference) / "index.json" : fs::canonical(reference);
  const auto status = StatusAt(AT_FDCWD, file);
  if (!status) return reference + "\t";
  const timespec changed = status->st_nlink == 1 ? status->st_ctim : timespec{};
  return fmt::format("{}\t{}:{}.{}:{}.{}", reference, status->st_ino, status->st_mtim.tv_sec,
                     status->st_mtim.tv_nsec, changed.tv_sec, changed.tv_nsec);
}

std::string ReferenceOf(const std::string& key) { return key.substr(0, key.find('\t')); }

fs::path FindOrUnpack(const Environment& environment, const std::string& reference, bool refresh) {
  const std::string key = SourceKey(reference);
  const auto find = [&]() -> std::optional<fs::path> {
    for (const fs::path& folder : CachedImages(environment)) {
      if (!refresh && std::ranges::count(SourcesOf(folder), key) > 0) return folder;
    }
    return std::nullopt;
  };
  if (const auto found = find()) return *found;
  const Fd turn = Lock(ImageCache(environment));
  if (const auto found = find()) return *found;
  fs::path unpacked = UnpackImage(environment, ImageCache(environment), *turn, reference);
  for (const fs::path& folder : CachedImages(environment)) {
    auto sources = SourcesOf(folder);
    std::erase_if(sources, [&](const std::string& source) { return ReferenceOf(source) == reference; });
    if (folder == unpacked) sources.push_back(key);
    ReplaceFile(folder / "sources", Join(sources, "\n"));
  }
  return unpacked;
}

std::optional<fs::path> FindPinned(const Environment& environment, const PinnedImage& pinned) {
  fs::path folder = ImageCache(environment) / pinned.digest;
  if (std::ranges::count(CachedImages(environment), folder) == 0) return std::nullopt;
  return folder;
}

bool IsPlainFolder(const std::string& reference) {
  return reference.starts_with('/') && fs::is_directory(reference) &&
         !fs::exists(fs::path(reference) / "oci-layout");
}

std::optional<DevContainer> DevContainerAt(const Environment& environment, const std::string& reference) {
  if (!reference.starts_with('/') || !DevContainer::IsOne(reference)) return std::nullopt;
  return DevContainer(environment, reference);
}

Image OpenCached(const fs::path& folder) {
  Image image{.root = folder / "rootfs", .in_use = Open(folder, O_RDONLY), .digest = folder.filename()};
  Check(flock(*image.in_use, LOCK_SH), "lock {}", folder.native());
  const json::value config = Field(ParseJson(ReadFile(folder / "config.json")), "config");
  for (const json::value& item : ItemsOf(Field(config, "Env"))) {
    const std::string_view setting = TextOf(item);
    if (setting.contains('='))
      image.env[std::string(setting.substr(0, setting.find('=')))] = setting.substr(setting.find('=') + 1);
  }
  image.folder = TextOf(Field(config, "WorkingDir"));
  for (const char* part : {"Entrypoint", "Cmd"}) {
    for (const json::value& word : ItemsOf(Field(config, part))) image.command.emplace_back(TextOf(word));
  }
  return image;
}

}  // namespace

bool IsImagePath(std::string_view given) {
  return given.starts_with('/') || given.starts_with('.') || given.starts_with('~') || given.ends_with('/') ||
         given.contains(".tar") || given.ends_with(".tgz") || given.ends_with(".sif") ||
         DevContainer::IsOne(given);
}

std::string NormalImage(const Environment& environment, std::string_view given, const fs::path& base) {
  given = Trim(given);
  for (const std::string_view transport : {"docker://", "oci:", "oci-archive:", "docker-archive:"}) {
    if (given.starts_with(transport)) given.remove_prefix(transport.size());
  }
  const fs::path path = environment.HostPath(given, base);
  // A bare name is a registry's, even if an agent has left a folder of that name here.
  const bool is_path = IsImagePath(given);
  if (is_path && !fs::exists(path)) Fail(Code::kNotFound, "there is no image at {}", path.native());
  if (is_path && fs::exists(path / "devcontainer.json")) return fs::canonical(path) / "devcontainer.json";
  // A link's own name says what kind of file it is.
  if (DevContainer::IsOne(given)) return fs::canonical(path.parent_path()) / path.filename();
  if (is_path) return fs::canonical(path);
  if (std::error_code closed; fs::exists(path, closed)) {
    Fail(
        "{0} could be the path here or a registry's image; write ./{0}, or its whole name with the registry "
        "and tag",
        given);
  }
  if (!IsMadeOf(given, "._-/:@")) Fail("\"{}\" is neither a path nor a registry's reference", given);
  return std::string(given);
}

Image OpenImage(const Environment& environment, const std::string& reference, const PinnedImage& pinned) {
  if (IsPlainFolder(reference)) return {reference};
  std::optional<DevContainer> container = DevContainerAt(environment, reference);
  const std::string source = container ? container->image() : reference;
  const auto kept = pinned.reference == reference ? FindPinned(environment, pinned) : std::nullopt;
  if (kept && std::ranges::count(SourcesOf(*kept), SourceKey(source)) == 0) {
    environment.Notify(
        fmt::format("{} has changed, but this run keeps the image that it had, until: cordon image rm {:.12}",
                    reference, pinned.digest));
  } else if (container) {
    environment.Notify(fmt::format("{} names the image {}", fs::path(reference).filename().native(), source));
  }
  Image image = OpenCached(kept ? *kept : FindOrUnpack(environment, source, false));
  image.dev_container = std::move(container);
  if (!pinned.digest.empty() && image.digest != pinned.digest) {
    environment.Notify(fmt::format("this run had {} ({:.12}), and now gets {} ({:.12})", pinned.reference,
                                   pinned.digest, reference, image.digest));
  }
  return image;
}

void PullImage(const Environment& environment, const std::string& reference) {
  if (IsPlainFolder(reference)) return;
  const std::optional<DevContainer> container = DevContainerAt(environment, reference);
  FindOrUnpack(environment, container ? container->image() : reference, true);
}

std::vector<CachedImage> ListImages(const Environment& environment) {
  std::vector<CachedImage> images;
  for (const fs::path& folder : CachedImages(environment)) {
    auto sources = SourcesOf(folder);
    std::ranges::transform(sources, sources.begin(), ReferenceOf);
    images.push_back(
        {folder.filename(), StatusOf(*Open(folder / "config.json", O_PATH)).st_mtime * 1000, sources});
  }
  return images;
}

void RemoveImage(const Environment& environment, const std::string& name) {
  const Fd turn = Lock(ImageCache(environment));
  const std::string digest = Replaced(name, "sha256:", "");
  std::error_code closed;
  const fs::path path = fs::weakly_canonical(environment.folder / name, closed);
  for (const fs::path& folder : CachedImages(environment)) {
    const auto is_named = [&](const std::string& source) {
      return ReferenceOf(source) == name || ReferenceOf(source) == path;
    };
    if (!(digest.size() >= 6 && folder.filename().native().starts_with(digest)) &&
        std::ranges::none_of(SourcesOf(folder), is_named))
      continue;
    const Fd held = Open(folder, O_RDONLY);
    if (flock(*held, LOCK_EX | LOCK_NB) < 0) Fail(Code::kRunIsLive, "a live run uses {}; end it first", name);
    RemoveTree(ImageCache(environment) / "draft");
    fs::rename(folder, ImageCache(environment) / "draft");
    RemoveTree(ImageCache(environment) / "draft");
    return;
  }
  Fail(Code::kNotFound, "you have no image {}; `cordon image ls` lists them", name);
}

}  // namespace cordon::client
