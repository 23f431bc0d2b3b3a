#include "client/image/cache.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/git/scratch_repository.h"
#include "client/host/sha256.h"
#include "client/host/tools.h"
#include "client/host/users.h"
#include "client/image/sif.h"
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

// Its progress, if `total` is given, is how much it has read. The tool shares the cache's `lock`, so that if
// it outlives this process, the next to unpack waits for it. A download may rightly take any time.
void RunImageTool(const Environment& environment, int lock, const std::string& name,
                  std::vector<std::string> arguments, uint64_t total = 0, int input = kDevNull) {
  Tool program = CallersTool(environment, name, std::move(arguments), "unpack an image");
  program.descriptors = {input, isatty(environment.tool_errors) != 0 ? environment.tool_errors : kDevNull,
                         environment.tool_errors, lock};
  Process tool = StartTool(program);
  const bool shows_bar = total > 0 && isatty(environment.tool_errors) != 0;
  while (shows_bar && !AwaitReadable(tool.fd(), Clock::now() + std::chrono::milliseconds(100))) {
    std::array<char, 32> io{};  // "rchar: N"
    if (read(*Fd(open(fmt::format("/proc/{}/io", tool.pid()).c_str(), O_RDONLY | O_CLOEXEC)), io.data(),
             io.size() - 1) < 0)
      continue;
    const uint64_t percent = std::min<uint64_t>(100 * std::strtoull(&io[6], nullptr, 10) / total, 99);
    WriteAll(environment.tool_errors,
             fmt::format("\rUnpacking [{:<40}] {}%", std::string(percent * 40 / 100, '='), percent),
             "the progress");
  }
  if (shows_bar) WriteAll(environment.tool_errors, "\r\033[K", "the progress");
  if (tool.Wait() != 0) {
    Fail(Code::kToolFailed,
         "{} could not read the image; give an OCI or Docker archive, an OCI layout, a registry's reference, "
         "a .sif or a root folder",
         name);
  }
}

std::string Transport(const Environment& environment, const std::string& reference, const fs::path& draft) {
  if (!reference.starts_with('/')) return "docker://" + reference;
  fs::create_symlink(reference, draft / "source");  // skopeo would take a colon in the path for a tag.
  if (fs::is_directory(reference)) return "oci:" + (draft / "source").native();
  const std::string names =
      "\n" +
      RunAsCaller(environment, "tar", {"--list", "--force-local", "--file", reference},
                  {.purpose = "read the archive " + reference, .time_limit = std::chrono::minutes(30)});
  const auto has = [&](std::string_view name) {
    return names.contains(fmt::format("\n{}\n", name)) || names.contains(fmt::format("\n./{}\n", name));
  };
  if (!has("manifest.json") && !has("oci-layout")) {
    Fail("{} is not an OCI or Docker archive; if it holds a root file system, unpack it and name the folder",
         reference);
  }
  return (has("manifest.json") ? "docker-archive:" : "oci-archive:") + (draft / "source").native();
}

// This and the next return the image's folder in the cache. Unless that is there, they fill `draft`/image.
fs::path UnpackOci(const Environment& environment, int lock, const std::string& reference,
                   const fs::path& draft) {
  const std::string layout = (draft / "layout").native() + ":image";
  RunImageTool(
      environment, lock, "skopeo",
      {"copy", "--dest-compress-level=1", Transport(environment, reference, draft), "oci:" + layout});

  const auto blob = [&](const json::value& descriptor) {
    return draft / "layout/blobs/sha256" / fs::path(TextOf(Field(descriptor, "digest")).substr(7)).filename();
  };
  const json::value manifest = ParseJson(
      ReadFile(blob(ItemsOf(Field(ParseJson(ReadFile(draft / "layout/index.json")), "manifests")).at(0))));
  const fs::path config = blob(Field(manifest, "config"));
  fs::path folder =
      ImageCache(environment) / config.filename();  // The configuration's digest covers every layer.
  if (fs::exists(folder)) return folder;

  uint64_t size = 0;
  for (const json::value& layer : ItemsOf(Field(manifest, "layers")))
    size += CountOf(Field(layer, "size")).value_or(0);
  environment.Notify(fmt::format("unpacking {} ({}), once", reference, FormatSize(size)));
  MakeFolder(draft / "image", 0700);
  // Rootless even for root, so that it makes no device and gives no file away.
  RunImageTool(environment, lock, "umoci",
               {"--log=error", "raw", "unpack", "--rootless", "--image", layout, draft / "image/rootfs"},
               size);
  fs::copy_file(config, draft / "image/config.json");
  return folder;
}

fs::path UnpackSif(const Environment& environment, int lock, const std::string& reference,
                   const fs::path& draft) {
  const Fd file = Open(reference, O_RDONLY);
  const Extent root = FindSifRoot(*file, reference);
  fs::path folder = ImageCache(environment) / Sha256(root);
  if (fs::exists(folder)) return folder;

  environment.Notify(fmt::format("unpacking {} ({}), once", reference, FormatSize(root.size)));
  MakeFolder(draft / "image", 0700);
  // Without privilege, it makes no device and no setuid file, and gives no file away.
  std::vector<std::string> command = {
      CallersTool(environment, "unsquashfs", {}, "unpack a .sif, which takes squashfs-tools").path,
      "-quiet",
      "-no-progress",
      "-no-xattrs",
      "-no-exit-code",
      "-exclude-list",
      "dev",
      ";",
      "-offset",
      std::to_string(root.offset),
      "-dest",
      draft / "image/rootfs",
      "/dev/stdin"};
  if (geteuid() == 0) command.insert(command.begin(), {"unshare", "--user", "--map-user=1", "--map-group=1"});
  RunImageTool(environment, lock, command.front(), {command.begin() + 1, command.end()}, root.size, *file);
  WriteFile(draft / "image/config.json", SifConfiguration());
  return folder;
}

fs::path Unpack(const Environment& environment, int lock, const std::string& reference) {
  const fs::path draft = ImageCache(environment) / "draft";
  RemoveTree(draft);
  MakeFolder(draft, 0700);
  const OnExit tidy([&] {
    try {
      RemoveTree(draft);
    } catch (const std::exception& error) {
      environment.Notify(error.what());
    }
  });
  const bool is_sif = reference.starts_with('/') && IsSif(reference);
  if (!is_sif && reference.starts_with('/') && reference.ends_with(".sif"))
    Fail("{} is not in Apptainer's format; fetch or build it again", reference);
  fs::path folder = (is_sif ? UnpackSif : UnpackOci)(environment, lock, reference, draft);
  if (fs::exists(folder)) return folder;
  WriteFile(draft / "image/sources", "");
  fs::rename(draft / "image", folder);
  return folder;
}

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
  fs::path unpacked = Unpack(environment, *turn, reference);
  for (const fs::path& folder : CachedImages(environment)) {
    auto sources = SourcesOf(folder);
    std::erase_if(sources, [&](const std::string& source) { return ReferenceOf(source) == reference; });
    if (folder == unpacked) sources.push_back(key);
    ReplaceFile(folder / "sources", Join(sources, "\n"));
  }
  return unpacked;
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

Image OpenImage(const Environment& environment, const std::string& reference, bool refresh) {
  if (reference.starts_with('/') && DevContainer::IsOne(reference)) {
    DevContainer container(environment, reference);
    environment.Notify(
        fmt::format("{} names the image {}", fs::path(reference).filename().native(), container.image()));
    Image image = OpenImage(environment, container.image(), refresh);
    image.dev_container = std::move(container);
    return image;
  }
  if (reference.starts_with('/') && fs::is_directory(reference) &&
      !fs::exists(fs::path(reference) / "oci-layout"))
    return {reference};
  const fs::path folder = FindOrUnpack(environment, reference, refresh);
  Image image{folder / "rootfs", {}, {}, Open(folder, O_RDONLY)};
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
