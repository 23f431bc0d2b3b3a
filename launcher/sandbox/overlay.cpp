#include "launcher/sandbox/overlay.h"

#include <unistd.h>

#include "launcher/host/mounts.h"
#include "launcher/host/store.h"

namespace cordon::launcher {
namespace {

constexpr const char* kDraft = "changes.json.new";

}  // namespace

fs::path UpperLayer(const Scratch& scratch, const std::string& name) {
  return scratch.path() / ("upper-" + name);
}

Layers MountLower(const Stage& stage, const Scratch& scratch, const Sharer& sharer, int opened,
                  const std::string& name, const std::string& what) {
  Layers layers{stage / "lower" / name, UpperLayer(scratch, name)};
  MakeFolder(stage / "lower", 0700);
  AttachMount(*MountForRun(sharer, opened, what, Writes::kRefused), layers.lower);
  Stage::RefuseMountsBelow(layers.lower, what);
  return layers;
}

ChangeCapture::ChangeCapture(int program, const RunIds& ids, const UncapturedChanges& run,
                             const std::vector<Layers>& trees, fs::path folder)
    : folder_(std::move(folder)), inspector_(Inspector::AsAgent(program, ids)) {
  std::vector<Fd> fds;
  for (const char* name : {kDraft, stored::kContents})
    fds.push_back(Open(folder_ / name, O_WRONLY | O_CREAT | O_TRUNC, 0600));
  for (const Layers& tree : trees) {
    fds.push_back(Open(tree.upper, O_PATH));
    // Without the paths that the overlay has cached, as the user may have replaced folders meanwhile.
    fds.push_back(Duplicate(*views_.emplace_back(CloneBareMount(*tree.merged))));
    fds.push_back(Open(tree.lower, O_PATH));
  }
  inspector_.Start(run, Borrow(fds));
}

ChangeCapture::~ChangeCapture() {
  if (is_kept_) return;
  for (const char* name : {kDraft, stored::kContents}) unlink((folder_ / name).c_str());
}

void ChangeCapture::Commit(const Captured& captured) {
  if (captured.files > 0 || captured.git) {
    fs::rename(folder_ / kDraft, folder_ / stored::kChanges);
    is_kept_ = true;
  }
  fs::remove(folder_ / stored::kUncaptured);
}

}  // namespace cordon::launcher
