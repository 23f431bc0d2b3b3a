#include "client/image/unpack.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "client/git/scratch_repository.h"
#include "client/host/sha256.h"
#include "client/host/tools.h"
#include "client/image/sif.h"
#include "common/base/error.h"
#include "common/base/json.h"
#include "common/base/owned.h"
#include "common/base/text.h"

namespace cordon::client {
namespace {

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
      draft.parent_path() / config.filename();  // The configuration's digest covers every layer.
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
  fs::path folder = draft.parent_path() / Sha256(root);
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

}  // namespace

fs::path UnpackImage(const Environment& environment, const fs::path& cache, int lock,
                     const std::string& reference) {
  const fs::path draft = cache / "draft";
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

}  // namespace cordon::client
