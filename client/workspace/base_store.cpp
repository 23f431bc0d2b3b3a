#include "client/workspace/base_store.h"

#include <algorithm>
#include <deque>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "client/git/scratch_repository.h"
#include "client/workspace/layer_writer.h"
#include "common/base/text.h"
#include "common/protocol/document.h"
#include "common/sys/checksum.h"

namespace cordon::client {
namespace {

// By then the kernel has written a layer to the disk. Waiting for that would slow every start.
constexpr int64_t kWrittenBackMs = 120'000;

// In a layer's folder, beside its copies and the stamps of each folder that it changes.
struct LayerNote {
  std::string parent;
  uint64_t bytes = 0;
  int64_t made_ms = 0;
  std::string boot_id;  // Empty once it is known to be on the disk.
  std::string stamps_checksum;
};
CORDON_FORMAT(LayerNote, ("layer", 1), parent, bytes, made_ms, boot_id, stamps_checksum)

struct StoredLayer {
  fs::path path;
  LayerNote note;
  std::string stamps;
};

std::string BootId() { return ReadFile("/proc/sys/kernel/random/boot_id"); }

// The newest layer and those below it, the oldest first. It ends before any that a power cut may have
// damaged.
std::deque<StoredLayer> ReadStack(const Project& project) {
  std::string name;
  for (const fs::path& path : fs::directory_iterator(project.Layers())) {
    if (path.filename() != "draft") name = std::max(name, path.filename().native());
  }
  const std::string boot_id = BootId();
  std::deque<StoredLayer> stack;
  try {
    for (size_t depth = 0; !name.empty() && depth < Layer::kMaxDepth; ++depth) {
      const fs::path path = project.Layers() / name;
      StoredLayer layer{path, Deserialized<LayerNote>(ReadFile(path / "layer.json")),
                        ReadFile(path / "stamps")};
      if (layer.note.boot_id == boot_id && NowMs() - layer.note.made_ms > kWrittenBackMs) {
        layer.note.boot_id.clear();
        ReplaceFile(path / "layer.json", Serialized(layer.note));
      }
      name = layer.note.parent;
      const bool is_sound = (layer.note.boot_id.empty() || layer.note.boot_id == boot_id) &&
                            Checksum(layer.stamps) == layer.note.stamps_checksum;
      is_sound ? stack.push_front(std::move(layer)) : stack.clear();
    }
  } catch (const Error&) {
    return {};  // The base is then copied anew.
  }
  return name.empty() ? std::move(stack) : std::deque<StoredLayer>();
}

// Whatever a layer has at or below a live folder's path would hide that folder's own files.
bool LeavesLiveFoldersEmpty(const StoredLayer& layer, const std::vector<std::string>& live) {
  const Folder top(layer.path / Layer::kTop);
  return std::ranges::all_of(live, [&](const std::string& path) {
    const Fd folder = top.TryOpen(path, O_PATH | O_DIRECTORY);
    return folder ? ListFolder(*folder).empty() : errno == ENOENT;
  });
}

// What a layer on top of a stack must have.
class Difference {
 public:
  Difference(const std::deque<StoredLayer>& stack, const Survey& survey) {
    for (const StoredLayer& layer : stack) {
      for (std::string_view rest = layer.stamps; !rest.empty();) {
        const std::string_view path = rest.substr(0, rest.find('\0'));
        const size_t start = rest.find('\0', path.size() + 1) + 1;
        const size_t size = std::strtoull(&rest.at(path.size() + 1), nullptr, 10);
        old_[path] = rest.substr(start, size);
        rest.remove_prefix(start + size);
      }
    }
    for (const SurveyedFolder& folder : survey.folders) now_[folder.path] = folder.stamps;
    FindOrAddUpdate("");
    for (const SurveyedFolder& folder : survey.folders) Compare(folder.path, folder.stamps);
    // A hidden folder, or one that appeared during the survey, has no stamps of its own.
    for (const std::string& path : std::vector(unsurveyed_.begin(), unsurveyed_.end())) Compare(path, "");
  }

  std::vector<FolderUpdate> updates;
  std::string stamps;
  uint64_t count = 0;

 private:
  void Compare(const std::string& path, std::string_view now) {
    unsurveyed_.erase(path);
    const bool is_new = fresh_.contains(path) || !old_.contains(path);
    if (!is_new && old_.at(path) == now) return;
    if (!path.empty() && !FindOrAddUpdate(path)) return;
    stamps += fmt::format("{}{}{}{}{}", path, '\0', now.size(), '\0', now);
    auto before = ParseStamps(is_new ? "" : old_.at(path));
    for (const auto& [name, stamp] : ParseStamps(now)) {
      const auto old = before.extract(name);
      if (old && old.mapped() == stamp) continue;
      FindOrAddUpdate(path)->entries.emplace_back(name, stamp);
      ++count;
      if (!S_ISDIR(stamp.mode)) continue;
      const std::string child = Below(path, name);
      if (!old || !S_ISDIR(old.mapped().mode)) fresh_.insert(child);
      if (!now_.contains(child)) unsurveyed_.insert(child);
      indices_[child] = updates.size();
      updates.push_back({child, stamp.mode});
    }
    for (const auto& [name, stamp] : before) FindOrAddUpdate(path)->entries.emplace_back(name, Stamp());
    count += before.size();
  }

  // Adds the folder, and those above it, if need be. Null if its parent no longer has it.
  FolderUpdate* FindOrAddUpdate(const std::string& path) {
    if (const auto known = indices_.find(path); known != indices_.end()) return &updates[known->second];
    uint32_t mode = S_IRWXU;
    if (!path.empty()) {
      const std::string parent = ParentOf(path);
      const auto [siblings, is_new] = parsed_.try_emplace(parent);
      if (is_new) siblings->second = ParseStamps(now_[parent]);
      const auto own = siblings->second.find(LastName(path));
      mode = own == siblings->second.end() ? 0 : own->second.mode;
      if (!S_ISDIR(mode) || !FindOrAddUpdate(parent)) return nullptr;
    }
    indices_[path] = updates.size();
    return &updates.emplace_back(path, mode);
  }

  std::unordered_map<std::string_view, std::string_view> old_;
  std::unordered_map<std::string, std::string_view> now_;
  std::unordered_map<std::string, std::map<std::string_view, Stamp>> parsed_;
  std::unordered_map<std::string, size_t> indices_;
  std::unordered_set<std::string>
      fresh_;  // Folders that the stack does not have, though it may have had once.
  std::unordered_set<std::string> unsurveyed_;
};

StoredLayer AddLayer(const Environment& environment, const Project& project, const Folder& top,
                     const Difference& difference, const Covers& covers, const std::string& parent) {
  const fs::path draft = project.Layers() / "draft";
  RemoveTree(draft);
  const OnExit tidy([&] { BestEffort([&] { RemoveTree(draft); }); });
  MakeFolder(draft / Layer::kTop, 0700);
  LayerNote note{.parent = parent, .boot_id = BootId(), .stamps_checksum = Checksum(difference.stamps)};
  try {
    note.bytes = WriteLayer(environment, top, Folder(draft / Layer::kTop), difference.updates, covers) +
                 difference.stamps.size();
    note.made_ms = NowMs();
    WriteFile(draft / "stamps", difference.stamps, 0600);
    WriteFile(draft / "layer.json", Serialized(note), 0600);
  } catch (const Error& error) {
    Facts facts = error.facts();
    facts["base_of"] = top.path();
    throw Error(error.code(), error.what(), facts);
  }
  const fs::path path = project.Layers() / fmt::format("{:015}-{}", note.made_ms, RandomHex(4));
  fs::rename(draft, path);
  return {path, note};
}

}  // namespace

StoredBase StoreBase(const Environment& environment, const Project& project, const Folder& top,
                     const Survey& survey, const Covers& covers) {
  std::deque<StoredLayer> stack = ReadStack(project);
  stack.erase(
      std::ranges::find_if_not(
          stack, [&](const StoredLayer& layer) { return LeavesLiveFoldersEmpty(layer, survey.live); }),
      stack.end());

  StoredBase base;
  std::optional<Difference> difference(std::in_place, stack, survey);
  base.is_new = difference->count > 0 || stack.empty();
  if (base.is_new && stack.size() == Layer::kMaxDepth) {
    // The later layers are folded into one, or all are if the first no longer has most of the bytes.
    uint64_t later = 0;
    for (const StoredLayer& layer : stack | std::views::drop(1)) later += layer.note.bytes;
    stack.resize(later < stack.front().note.bytes ? 1 : 0);
    difference.emplace(stack, survey);
  }
  if (base.is_new) {
    stack.push_back(AddLayer(environment, project, top, *difference, covers,
                             stack.empty() ? "" : stack.back().path.filename()));
  }
  for (const StoredLayer& layer : stack | std::views::reverse)
    base.layers.push_back({layer.path, layer.note.bytes});
  return base;
}

}  // namespace cordon::client
