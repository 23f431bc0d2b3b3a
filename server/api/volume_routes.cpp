// E2B's calls for volumes. A sandbox may be writing to one, so no path is followed through a link.
#include <unistd.h>

#include <algorithm>

#include "client/workspace/project.h"
#include "common/base/text.h"
#include "server/api/api_call.h"
#include "server/api/requests.h"

namespace cordon::server {
namespace {

constexpr size_t kLargestListing = 32 * kMiB;
constexpr long kDeepestPath = 256;

json::value DescribeVolume(const ApiCall& call, const Volume& volume) {
  return {{"volumeID", volume.id},
          {"name", volume.name},
          {"token", call.service.signer.TokenFor("volume", volume.id)}};
}

Task<> CreateVolume(ApiCall& call) {
  if (call.service.cluster) Refuse(501, "a cluster has no volumes, as a sandbox that had one could not move");
  const Volume volume = co_await call.service.volumes.Create(*call.tenant, ReadText(call.body, "name"));
  co_await call.Respond(DescribeVolume(call, volume), 201);
}

Task<> ListVolumes(ApiCall& call) {
  json::array volumes;
  for (const auto& [id, volume] : call.service.volumes.all()) {
    if (volume.key_id == call.tenant->key.id) volumes.push_back({{"volumeID", id}, {"name", volume.name}});
  }
  return call.Respond(volumes);
}

Task<> GetVolume(ApiCall& call) {
  return call.Respond(DescribeVolume(call, call.service.volumes.WithId(*call.tenant, call.parameters[0])));
}

Task<> RemoveVolume(ApiCall& call) {
  co_await call.service.volumes.Remove(call.service.volumes.WithId(*call.tenant, call.parameters[0]));
  co_await call.RespondEmpty();
}

TenantPtr ByVolumeToken(ApiCall& call) {
  const std::string& id = call.parameters[0];
  const auto& all = call.service.volumes.all();
  const bool is_right =
      IsToken(BearerOf(call.exchange.request().headers), call.service.signer.TokenFor("volume", id));
  return is_right && all.contains(id) ? call.service.keys.WithId(all.at(id).key_id) : nullptr;
}

[[noreturn]] void RefuseByErrno(const std::string& path) {
  if (errno == ENOENT) Refuse(404, "/{} was not found", path);
  Refuse(errno == EEXIST ? 409 : 400, "/{}: {}", path, std::strerror(errno));
}

// The path that a request for a volume's content names.
class VolumePath {
 public:
  explicit VolumePath(ApiCall& call) {
    top_path_ = call.service.volumes.FolderOf(call.service.volumes.WithId(*call.tenant, call.parameters[0]));
    top_ = Open(top_path_, O_PATH | O_DIRECTORY);
    path_ = (fs::path("/") / call.query["path"]).lexically_normal().relative_path();
    if (path_.ends_with('/')) path_.pop_back();
    if (path_.contains('\0') || path_.size() >= PATH_MAX || std::ranges::count(path_, '/') >= kDeepestPath)
      Refuse(400, "that is no path");
    const bool has_owner =
        call.QueryCount("uid").value_or(0) + call.QueryCount("gid").value_or(0) != 0 ||
        ReadCount(call.body, "uid").value_or(0) + ReadCount(call.body, "gid").value_or(0) != 0;
    if (has_owner) Refuse(501, "all files of a volume are root's");
  }

  const fs::path& top_path() const { return top_path_; }
  const std::string& path() const { return path_; }
  std::string Name() const { return path_.empty() ? "." : fs::path(path_).filename().native(); }

  Fd OpenOwn(int flags) const { return OpenAt(path_, flags); }
  Fd OpenParent(bool makes_it = false) const {
    fs::path made;
    for (const fs::path& name : makes_it ? fs::path(path_).parent_path() : fs::path()) {
      mkdirat(*OpenAt(made, O_PATH | O_DIRECTORY), name.c_str(), 0755);
      made /= name;
    }
    return OpenAt(fs::path(path_).parent_path(), O_PATH | O_DIRECTORY);
  }
  json::value Describe() const { return DescribeAt(*OpenParent(), Name(), path_); }

  static json::value DescribeAt(int folder, const std::string& name, const std::string& path) {
    const auto status = StatusAt(folder, name);
    if (!status) RefuseByErrno(path);
    const auto time = [](const timespec& moment) { return FormatExactTime(Nanoseconds(moment) / 1'000'000); };
    json::object entry = {{"name", name},
                          {"path", "/" + path},
                          {"type", "unknown"},
                          {"size", status->st_size},
                          {"mode", status->st_mode & ACCESSPERMS},
                          {"uid", 0},
                          {"gid", 0},
                          {"atime", time(status->st_atim)},
                          {"mtime", time(status->st_mtim)},
                          {"ctime", time(status->st_ctim)}};
    if (S_ISREG(status->st_mode)) entry["type"] = "file";
    if (S_ISDIR(status->st_mode)) entry["type"] = "directory";
    if (S_ISLNK(status->st_mode)) {
      entry["type"] = "symlink";
      entry["target"] = ReadLinkAt(folder, name);
    }
    return entry;
  }

 private:
  Fd OpenAt(const std::string& path, int flags) const {
    Fd opened = OpenBeneath(*top_, path, flags);
    if (!opened) RefuseByErrno(path);
    return opened;
  }

  fs::path top_path_;
  Fd top_;
  std::string path_;
};

mode_t ModeOf(std::optional<uint64_t> asked, mode_t usual) {
  return static_cast<mode_t>(asked.value_or(usual) & ACCESSPERMS);
}

void ListVolumeFolder(int folder, const std::string& path, uint64_t depth, json::array& entries,
                      size_t& bytes) {
  std::vector<FolderEntry> listed = ListFolder(folder);
  std::ranges::sort(listed, {}, &FolderEntry::name);
  for (const auto& [name, type, inode] : listed) {
    const std::string own = fs::path(path) / name;
    entries.push_back(VolumePath::DescribeAt(folder, name, own));
    bytes += ToJson(entries.back()).size();
    if (bytes > kLargestListing)
      Refuse(413, "that list is larger than {}; ask for less depth", FormatSize(kLargestListing));
    if (type == S_IFDIR && depth > 1)
      ListVolumeFolder(*OpenBeneath(folder, name, O_RDONLY | O_DIRECTORY), own, depth - 1, entries, bytes);
  }
}

Task<> ListVolumeContent(ApiCall& call) {
  const VolumePath asked(call);
  const uint64_t depth = std::min<uint64_t>(call.QueryCount("depth").value_or(1), 100);
  json::array entries;
  size_t bytes = 0;
  co_await client::RunOffLoop(
      [&] { ListVolumeFolder(*asked.OpenOwn(O_RDONLY | O_DIRECTORY), asked.path(), depth, entries, bytes); });
  co_await call.Respond(entries);
}

Task<> MakeVolumeFolder(ApiCall& call) {
  const VolumePath asked(call);
  const bool forces = call.query["force"] == "true";
  if (mkdirat(*asked.OpenParent(forces), asked.Name().c_str(), ModeOf(call.QueryCount("mode"), 0755)) < 0 &&
      !(forces && errno == EEXIST))
    RefuseByErrno(asked.path());
  return call.Respond(asked.Describe(), 201);
}

Task<> DescribeVolumePath(ApiCall& call) { return call.Respond(VolumePath(call).Describe()); }

Task<> ChangeVolumeMode(ApiCall& call) {
  const VolumePath asked(call);
  if (const auto mode = ReadCount(call.body, "mode")) {
    if (asked.path().empty()) Refuse(400, "the top of a volume keeps its mode");
    const Fd file = asked.OpenOwn(O_PATH);
    if (S_ISLNK(StatusOf(*file).st_mode)) Refuse(400, "a link has no mode");
    if (chmod(PathOf(*file).c_str(), ModeOf(mode, 0)) < 0) RefuseByErrno(asked.path());
  }
  return call.Respond(asked.Describe());
}

void RemoveBeneath(int folder, const std::string& name, size_t depth = 0) {
  if (unlinkat(folder, name.c_str(), 0) == 0 || errno == ENOENT) return;
  if (depth == kDeepestPath) Refuse(400, "the folders are nested too deep; remove them from a sandbox");
  const Fd inner = OpenBeneath(folder, name, O_RDONLY | O_DIRECTORY);
  for (const FolderEntry& entry : ListFolder(*inner)) RemoveBeneath(*inner, entry.name, depth + 1);
  if (unlinkat(folder, name.c_str(), AT_REMOVEDIR) < 0) RefuseByErrno(name);
}

Task<> RemoveVolumePath(ApiCall& call) {
  const VolumePath asked(call);
  if (asked.path().empty()) Refuse(400, "the top of a volume goes only with the volume");
  asked.Describe();
  co_await client::RunOffLoop([&] { RemoveBeneath(*asked.OpenParent(), asked.Name()); });
  co_await call.RespondEmpty();
}

Task<> ReadVolumeFile(ApiCall& call) {
  const Fd file = VolumePath(call).OpenOwn(O_RDONLY | O_NONBLOCK);
  const struct stat status = StatusOf(*file);
  if (!S_ISREG(status.st_mode)) Refuse(400, "that is no file");
  const auto size = static_cast<uint64_t>(status.st_size);
  Response response;
  response.headers.Add("Content-Type", "application/octet-stream");
  response.body_size = size;
  call.exchange.BeginResponse(response);
  for (uint64_t at = 0; at < size; at += 256 * kKiB) {
    const Extent extent{*file, at, std::min(256 * kKiB, size - at)};
    const std::string piece = TextOf(extent);
    co_await call.exchange.client().Write(piece);
  }
  co_await call.exchange.client().Write("");
}

Task<> WriteVolumeFile(ApiCall& call) {
  const VolumePath asked(call);
  const Fd folder = asked.OpenParent(true);
  if (call.query["force"] == "false" && StatusAt(*folder, asked.Name()))
    Refuse(409, "/{} exists", asked.path());
  const uint64_t most = call.tenant->policy.limits.disk;
  const uint64_t used =
      co_await client::OffLoop([&] { return client::SpaceBelow(asked.top_path().parent_path()); });
  // Under another name, so that a broken upload leaves the old file.
  const std::string partial = ".upload-" + RandomHex(8);
  const Fd file = OpenBeneath(*folder, partial, O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (!file) RefuseByErrno(asked.path());
  const OnExit tidy([&] { unlinkat(*folder, partial.c_str(), 0); });
  co_await call.ReceiveInto(*file, most - std::min(most, used));
  if (fchmod(*file, ModeOf(call.QueryCount("mode"), 0644)) < 0 ||
      renameat(*folder, partial.c_str(), *folder, asked.Name().c_str()) < 0)
    RefuseByErrno(asked.path());
  co_await call.Respond(asked.Describe(), 201);
}

constexpr auto kVolumeRoutes = std::to_array<ApiRoute>({
    {"POST /volumes", CreateVolume},
    {"GET /volumes", ListVolumes},
    {"GET /volumes/*", GetVolume},
    {"DELETE /volumes/*", RemoveVolume},
    {"GET /volumecontent/*/dir", ListVolumeContent, ByVolumeToken},
    {"POST /volumecontent/*/dir", MakeVolumeFolder, ByVolumeToken},
    {"GET /volumecontent/*/path", DescribeVolumePath, ByVolumeToken},
    {"PATCH /volumecontent/*/path", ChangeVolumeMode, ByVolumeToken},
    {"DELETE /volumecontent/*/path", RemoveVolumePath, ByVolumeToken},
    {"GET /volumecontent/*/file", ReadVolumeFile, ByVolumeToken},
    {"PUT /volumecontent/*/file", WriteVolumeFile, ByVolumeToken, Body::kStreamed},
});

}  // namespace

std::span<const ApiRoute> VolumeRoutes() { return kVolumeRoutes; }

}  // namespace cordon::server
