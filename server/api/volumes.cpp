#include "server/api/volumes.h"

#include <algorithm>

#include "client/git/scratch_repository.h"
#include "client/workspace/project.h"
#include "server/base/api_error.h"

namespace cordon::server {

Volumes::Volumes(const Sandboxes& sandboxes, const fs::path& state)
    : sandboxes_(&sandboxes), files_(state / "volumes") {
  for (const Volume& volume : files_.ReadAll()) volumes_[volume.id] = volume;
}

const Volume& Volumes::WithId(const Tenant& tenant, const std::string& id) const {
  if (!volumes_.contains(id) || volumes_.at(id).key_id != tenant.key.id)
    Refuse(404, "the volume was not found");
  return volumes_.at(id);
}

const Volume& Volumes::Named(const Tenant& tenant, const std::string& name) const {
  for (const auto& [id, volume] : volumes_) {
    if (volume.key_id == tenant.key.id && volume.name == name) return volume;
  }
  Refuse(404, "the volume was not found");
}

fs::path Volumes::FolderOf(const Volume& volume) const {
  return client::Project::FolderOf(sandboxes_->instance(), sandboxes_->ProjectOf(volume.key_id)) /
         client::Project::kCaches / (std::string(client::kVolumePrefix) + volume.id);
}

Task<Volume> Volumes::Create(const Tenant& tenant, std::string name) {
  if (name.empty() || name.size() > 128 || !IsMadeOf(name, "_-"))
    Refuse(400, "a volume's name is 1 to 128 letters, digits, dashes and underscores");
  co_await client::RunOffLoop(
      [&] { client::Project(sandboxes_->instance(), sandboxes_->ProjectOf(tenant.key.id)); });
  uint64_t own = 0;
  for (const auto& [id, other] : volumes_) {
    if (other.key_id != tenant.key.id) continue;
    if (other.name == name) Refuse(409, "there is a volume named {}", name);
    if (++own >= tenant.key.max_stored) Refuse(429, "this key has {} volumes, which is its most", own);
  }
  Volume volume;
  volume.id = RandomHex(12);
  volume.key_id = tenant.key.id;
  volume.name = std::move(name);
  MakeFolder(FolderOf(volume), 0700);
  files_.Store(volume.id, volume);
  co_return volumes_[volume.id] = volume;
}

Task<> Volumes::Remove(Volume volume) {
  for (const auto& [id, sandbox] : sandboxes_->all()) {
    const auto& mounted = sandbox->record.setup.volumes;
    if (sandbox->record.state != State::kEnded &&
        std::ranges::any_of(mounted, [&](const auto& mount) { return mount.second == volume.id; }))
      Refuse(409, "sandbox {} has the volume; kill it first", id);
  }
  volumes_.erase(volume.id);
  co_await client::RunOffLoop([&] { client::RemoveTree(FolderOf(volume)); });
  files_.Remove(volume.id);
}

Task<> Volumes::RemoveOrphans(Keys& keys) {
  const std::map<std::string, Volume> listed = volumes_;
  for (const auto& [id, volume] : listed) {
    if (!keys.WithId(volume.key_id)) co_await Remove(volume);
  }
}

}  // namespace cordon::server
