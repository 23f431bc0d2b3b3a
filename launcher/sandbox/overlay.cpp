#include "launcher/sandbox/overlay.h"

#include <sys/xattr.h>
#include <unistd.h>

#include "common/base/error.h"
#include "launcher/host/mounts.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

constexpr size_t kMaxLiveFolders = 10'000;

void Mark(const fs::path& folder, const char* attribute, const std::string& value) {
  Check(setxattr(folder.c_str(), attribute, value.data(), value.size(), 0), "set {}", attribute);
}

// A user's FUSE mount, or NFS, may tell root nothing.
mode_t ModeOfTop(int folder) {
  struct stat status{};
  return (fstat(folder, &status) == 0 ? status.st_mode & (ACCESSPERMS | S_ISGID) : 0) | S_IRWXU;
}

// With these two options, a renamed folder or file is not copied.
Fd MountOverlay(const std::vector<fs::path>& lowers, std::map<std::string, std::string> options = {}) {
  // By their descriptors, as an option's value can have only 255 bytes.
  std::vector<Fd> opened;
  std::string& list = options["lowerdir"];
  for (const fs::path& lower : lowers)
    list += (list.empty() ? "" : ":") + PathOf(*opened.emplace_back(Open(lower, O_PATH)));
  options.insert({{"redirect_dir", "on"}, {"metacopy", "on"}, {"index", "off"}});
  return NewMount("overlay", options);
}

}  // namespace

OpenedTree OpenedTree::Take(FdQueue& fds, const Tree& tree) {
  if (tree.layers.size() > Layer::kMaxDepth) Fail(Code::kProtocolError, "a base has too many layers");
  OpenedTree opened{fds.Take()};
  while (opened.layers.size() < tree.layers.size()) opened.layers.push_back(fds.Take());
  return opened;
}

fs::path Overlay::UpperLayer(const Scratch& scratch, const Tree& tree, size_t index) {
  const char* version_1_name = index == 0 ? "workspace" : "git";
  return scratch.path() / ("upper-" + (tree.layers.empty() ? version_1_name : std::to_string(index)));
}

Overlay::Overlay(const Stage& stage, const Scratch& scratch, const Sharer& sharer, const Tree& tree,
                 const OpenedTree& opened, size_t index)
    : own_(stage / "overlays" / std::to_string(index)),
      upper_(UpperLayer(scratch, tree, index)),
      top_(tree.layers.empty() ? "." : Layer::kTop),
      mode_(ModeOfTop(*opened.folder)) {
  MakeFolder(own_, 0700);
  for (int depth = 0; const Fd& mount : MountLayersForRun(sharer, Borrow(opened.layers))) {
    const fs::path layer = own_ / std::to_string(depth++);
    AttachMount(*mount, layer);
    RefuseMountsBelow(layer, "the base");
    lowers_.push_back(layer);
  }
  MakeMask(tree);
  lowers_.push_back(own_ / "mask");
  if (tree.live.empty() && !tree.layers.empty()) return;
  AttachMount(*MountForRun(sharer, *opened.folder, tree.path, Writes::kRefused), own_ / "live");
  RefuseMountsBelow(own_ / "live", tree.path);
  lowers_.push_back(own_ / "live");
}

void Overlay::MakeMask(const Tree& tree) const {
  if (tree.live.size() > kMaxLiveFolders) Fail(Code::kProtocolError, "a base has too many live folders");
  const fs::path top = own_ / "mask" / top_;
  fs::create_directories(top);
  if (tree.layers.empty()) return;
  Mark(top, "trusted.overlay.opaque", "y");
  for (const std::string& path : tree.live) {
    if (!IsPlainPath(path)) Fail(Code::kProtocolError, "a live folder lies outside its tree");
    fs::create_directories(top / path);
    Mark(top / path, "trusted.overlay.redirect", "/" + path);
  }
}

Fd Overlay::MountForWriting(uid_t agent) {
  const fs::path spare = upper_.native() + "-spare";
  MakeFolder(spare, 0700);
  for (const fs::path& folder : {upper_, upper_ / top_}) {
    MakeFolder(folder, mode_);
    Check(chown(folder.c_str(), agent, agent), "hand over the workspace");
  }
  merged_ = MountOverlay(lowers_, {{"upperdir", upper_}, {"workdir", spare}});
  AttachMount(*merged_, own_ / "merged");
  return CloneMount(*Open(own_ / "merged" / top_, O_PATH | O_NOFOLLOW), "the workspace");
}

void Overlay::MountAfterCrash() {
  std::vector<fs::path> all = lowers_;
  all.insert(all.begin(), upper_);
  merged_ = MountOverlay(all);
  AttachMount(*merged_, own_ / "merged");
}

Fd Overlay::OpenTop(int mount) const {
  return Fd(Check(openat(mount, top_.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC),
                  "open the workspace"));
}

// Without the paths that the overlay has cached, as the user may have replaced live folders meanwhile.
void Overlay::OpenMerged(std::vector<Fd>& mounts, std::vector<Fd>& tops) const {
  tops.push_back(OpenTop(*mounts.emplace_back(CloneBareMount(*merged_))));
}

void Overlay::OpenViews(std::vector<Fd>& mounts, std::vector<Fd>& tops) const {
  OpenMerged(mounts, tops);
  tops.push_back(OpenTop(*mounts.emplace_back(MountOverlay(lowers_))));
}

ChangeCapture::ChangeCapture(int program, const RunIds& ids, const UncapturedChanges& run,
                             const std::vector<Overlay>& overlays, fs::path folder)
    : folder_(std::move(folder)),
      list_(Open(folder_, O_TMPFILE | O_WRONLY, 0600)),
      contents_(Open(folder_, O_TMPFILE | O_WRONLY, 0600)),
      inspector_(Inspector::AsAgent(program, ids)) {
  std::vector<Fd> fds;
  for (const Fd* file : {&list_, &contents_}) fds.push_back(Duplicate(**file));
  for (const Overlay& overlay : overlays) {
    fds.push_back(overlay.OpenWrites(O_PATH));
    overlay.OpenViews(views_, fds);
  }
  inspector_.Start(run, Borrow(fds));
}

std::vector<Fd> ChangeCapture::OpenFiles() const {
  std::vector<Fd> files;
  for (const Fd* file : {&list_, &contents_}) files.push_back(Open(PathOf(**file), O_RDONLY));
  return files;
}

void ChangeCapture::Keep(const Captured& captured) const {
  if (!captured.IsEmpty()) {
    // The list comes last, as it is what says that there are changes.
    for (const auto& [file, name] : {std::pair{*contents_, stored::kContents}, {*list_, stored::kChanges}}) {
      fs::remove(folder_ / name);
      Check(linkat(AT_FDCWD, PathOf(file).c_str(), AT_FDCWD, (folder_ / name).c_str(), AT_SYMLINK_FOLLOW),
            "{}", kJob);
    }
    UpdateWorkNote(folder_, [&](WorkNote& note) { note.fingerprint = captured.fingerprint; });
  }
  fs::remove(folder_ / stored::kUncaptured);
}

}  // namespace cordon::launcher
