#include "client/views/tree_view.h"

#include <algorithm>

#include "client/git/git.h"
#include "common/base/error.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

Bytes BytesOf(Fd file) {
  const Extent extent{*file, 0, static_cast<uint64_t>(StatusOf(*file).st_size)};
  return {extent, std::move(file)};
}

}  // namespace

Version Version::OfText(uint32_t mode, std::string text) {
  FileState state{mode, text.size(), Checksum(text)};
  return {std::move(state), [text = std::move(text)] { return BytesOf(MemoryFile(text)); }};
}

std::optional<Bytes> Version::TryRead() const {
  try {
    Bytes bytes = open();
    if (bytes.extent.size == state.size && Checksum(bytes.extent) == state.checksum) return bytes;
  } catch (const Error& error) {
    if (error.facts().contains("errno") && error.facts().at("errno") == "EMFILE") throw;
  }
  return std::nullopt;
}

Bytes Version::Read(std::string_view path) const {
  auto bytes = TryRead();
  if (!bytes) {
    Fail(Code::kDamaged,
         "the content of {} does not match its checksum; it is damaged, or has just been changed", path);
  }
  return std::move(*bytes);
}

std::string Version::Text(std::string_view path) const { return TextOf(Read(path).extent); }

bool TreeView::HasFiles(const std::string& path) const {
  const auto entries = List(path);
  return std::ranges::any_of(entries, [](const auto& entry) { return entry.second != S_IFDIR; }) ||
         std::ranges::any_of(entries, [&](const auto& entry) { return HasFiles(Below(path, entry.first)); });
}

void TreeView::ForEachFile(const std::string& path,
                           const std::function<void(const std::string&)>& take) const {
  for (const auto& [name, type] : List(path))
    type == S_IFDIR ? ForEachFile(Below(path, name), take) : take(Below(path, name));
}

std::string TreeView::SmallText(const std::string& path, uint64_t limit) const {
  const FileState state = Peek(path);
  const auto bytes = S_ISREG(state.mode) && state.size <= limit ? At(path).TryRead() : std::nullopt;
  return bytes ? TextOf(bytes->extent) : "";
}

DiskView::DiskView(const Tree& tree, const Folder* folder)
    : live_(tree.live.begin(), tree.live.end()), folder_(folder) {
  try {
    for (const Layer& layer : tree.layers) layers_.emplace_back(fs::path(layer.path) / Layer::kTop);
  } catch (const Error&) {
    layers_.clear();  // The checksums say where the folder can stand in for a base that is lost.
  }
}

bool DiskView::IsLive(std::string path) const {
  if (layers_.empty()) return true;
  while (!live_.empty() && !path.empty() && !live_.contains(path)) path = ParentOf(path);
  return !live_.empty() && !path.empty();
}

std::vector<const Folder*> DiskView::Holders(const std::string& path) const {
  if (IsLive(path)) return folder_ ? std::vector{folder_} : std::vector<const Folder*>();
  std::vector<const Folder*> holders;
  for (const Folder& layer : layers_) {
    const Fd entry = layer.TryOpen(path, O_PATH);
    if (!entry && errno == ENOENT) continue;
    const bool is_folder = entry && S_ISDIR(StatusOf(*entry).st_mode);
    if (is_folder || (entry && holders.empty())) holders.push_back(&layer);
    if (!is_folder) break;
  }
  return holders;
}

FileState DiskView::Peek(const std::string& path) const {
  const auto holders = Holders(path);
  return holders.empty() ? FileState() : FileState::Of(holders.front()->Status(path));
}

std::function<Bytes()> DiskView::Opener(const std::string& path) const {
  return [this, path] {
    const auto holders = Holders(path);
    if (holders.empty()) Fail(Code::kNotFound, "{} is gone", path);
    Fd file = holders.front()->TryOpen(path, O_RDONLY | O_NONBLOCK);
    if (!file && errno == ELOOP) file = MemoryFile(ReadLinkAt(*holders.front()->Open(path, O_PATH), ""));
    Check(*file, "read {}", path);
    return BytesOf(std::move(file));
  };
}

Version DiskView::At(const std::string& path) const {
  Version version{Peek(path), Opener(path)};
  try {
    if (version.state.HasContent()) version.state.checksum = Checksum(version.open().extent);
  } catch (const Error&) {
    version.state.checksum.clear();  // So it equals nothing.
  }
  return version;
}

std::map<std::string, mode_t> DiskView::List(const std::string& path) const {
  std::map<std::string, mode_t> entries;
  for (const Folder* holder : Holders(path)) {
    for (FolderEntry& entry : ListFolder(*holder->TryOpen(path, O_PATH | O_DIRECTORY)))
      entries.emplace(std::move(entry.name), entry.type);
  }
  std::erase_if(entries, [](const auto& entry) {
    return entry.second == S_IFCHR || entry.first.starts_with(kOwnPrefix);
  });
  return entries;
}

void PatchedView::Set(const std::string& path, Version version) {
  versions_.insert_or_assign(versions_.end(), path, std::move(version));
}

FileState PatchedView::Peek(const std::string& path) const {
  const auto own = versions_.find(path);
  return own == versions_.end() ? below_->Peek(path) : own->second.state;
}

Version PatchedView::At(const std::string& path) const {
  const auto own = versions_.find(path);
  return own == versions_.end() ? below_->At(path) : own->second;
}

std::map<std::string, mode_t> PatchedView::List(const std::string& path) const {
  if (!Peek(path).IsFolder()) return {};
  auto entries = below_->List(path);
  const std::string prefix = path.empty() ? "" : path + "/";
  for (auto own = versions_.lower_bound(prefix); own != versions_.end() && own->first.starts_with(prefix);) {
    if (const size_t slash = own->first.find('/', prefix.size()); slash != std::string::npos) {
      own = versions_.lower_bound(own->first.substr(0, slash) +
                                  static_cast<char>('/' + 1));  // Past that subfolder.
      continue;
    }
    const std::string name = own->first.substr(prefix.size());
    entries.erase(name);
    if (own->second.state.Exists()) entries[name] = own->second.state.mode & S_IFMT;
    ++own;
  }
  return entries;
}

Folder OpenTreeFolder(const std::string& path, uint64_t inode) {
  if (!StatusAt(AT_FDCWD, path))
    Fail(Code::kNotFound, "the run's changes are to {}, which is gone; move it back there", path);
  std::error_code broken;
  if (fs::canonical(path, broken) == path) {
    if (Folder folder(path); inode == 0 || FolderIdentity(folder.fd()) == inode) return folder;
  }
  if ((inode & kRemoteMark) != 0)
    Fail(Code::kNotFound, "what the run had at {} is no longer mounted there; mount it again", path);
  Fail(Code::kNotFound,
       "{} is no longer the folder that the run had; move that back, or use: cordon diff | git apply", path);
}

}  // namespace cordon::client
