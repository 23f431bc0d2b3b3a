#include "launcher/monitor/checkpoints.h"

#include <algorithm>

#include "common/policy/guest.h"
#include "launcher/sandbox/host_folder.h"
#include "launcher/shared/supervisor_protocol.h"

namespace cordon::launcher {

Sharer Checkpoints::Owner() const {
  return {&submission_->caller, *submission_->mount_namespace, slot_->identity.ids};
}

template <class Job>
Inspector Checkpoints::Inspect(const std::vector<std::string>& folders, std::span<const Fd> archives) const {
  if (folders.size() != archives.size()) submission_->client.FailAsUnexpected();
  std::vector<Fd> fds;
  for (const std::string& name : folders) {
    if (std::ranges::none_of(guest::kOwnFolders, [&](const auto& own) { return name == own.first; }))
      submission_->client.FailAsUnexpected();
    const bool is_kept = name == "home" && !shares_->kept_home().empty();
    fds.push_back(Open(is_kept ? shares_->kept_home() : slot_->scratch->path() / name, O_PATH));
    fds.push_back(Duplicate(*archives[fds.size() / 2]));
    if (!S_ISREG(StatusOf(*fds.back()).st_mode)) submission_->client.FailAsUnexpected();
  }
  Inspector inspector = Inspector::AsAgent(*slot_->inspector_program, slot_->identity.ids);
  inspector.Start(Job{2 * submission_->request.policy.limits.disk}, Borrow(fds));
  return inspector;
}

void Checkpoints::AddRestoration() {
  Sandbox& sandbox = *slot_->sandbox;
  const MemoryImage& image = *submission_->request.memory;
  if (image.runtime.empty() || image.runtime != sandbox.SavedFormat()) {
    Fail(Code::kCannotRestore, "the memory was saved by {}, and this run has {}",
         image.runtime.substr(0, 100), sandbox.SavedFormat().empty() ? "no runsc" : sandbox.SavedFormat());
  }
  if (!image.folders.empty()) {
    steps_->Add("restore the run's folders",
                [&] { return Inspect<UnpackFolders>(image.folders, submission_->saved_archives); });
  }
  const Failure failure{Code::kCannotRestore, "", {{kRuntimeSaysWhy, ""}}};
  steps_->Add(
      "restore the memory",
      [&] {
        return sandbox.Restore(*MountForRuntime(Owner(), *submission_->saved_memory, Writes::kRefused));
      },
      failure);
  steps_->Add("reach the restored sandbox", [&] { return sandbox.Reconnect({}); }, failure);
}

void Checkpoints::Stop() {
  Sandbox& sandbox = *slot_->sandbox;
  if (steps_->IsBusy() || is_stopped_ || sandbox.SavedFormat().empty())
    submission_->client.FailAsUnexpected();
  steps_->Add("stop the run's programs", [&] { return sandbox.StopPrograms(); }, {Code::kCannotSave});
  steps_->Then([this, &sandbox](std::optional<Failure> failure) {
    is_stopped_ = !failure;
    submission_->client.Post(ProgramsStopped{!sandbox.KeepsConnectionsWhenSaving(), std::move(failure)});
  });
}

void Checkpoints::Save(const SaveSandbox& request, std::vector<Fd> fds) {
  Sandbox& sandbox = *slot_->sandbox;
  if (steps_->IsBusy() || !is_stopped_ || fds.size() < 2) submission_->client.FailAsUnexpected();
  fds_ = std::move(fds);
  steps_->Add("save the memory",
              [&] { return sandbox.Save(*MountForRuntime(Owner(), *fds_[0], Writes::kAllowed), *fds_[1]); },
              {Code::kCannotSave});
  steps_->Add("save the run's folders", [this, request] {
    return Inspect<ArchiveFolders>(request.folders, std::span(fds_).subspan(2));
  });
  steps_->Then([this, &sandbox, request](std::optional<Failure> failure) {
    fds_.clear();
    const MemoryImage image{sandbox.SavedFormat(), slot_->network.lease().SeenFromInside(), request.folders};
    submission_->client.Post(SandboxSaved{image, std::move(failure)}, {*sandbox.OpenInitProgram()});
  });
}

void Checkpoints::Continue(Fd channel) {
  Sandbox& sandbox = *slot_->sandbox;
  if (steps_->IsBusy()) submission_->client.FailAsUnexpected();
  fds_.push_back(std::move(channel));
  const Failure failure{Code::kSandboxFailed, "", {{kRuntimeSaysWhy, ""}}};
  if (std::exchange(is_stopped_, false))
    steps_->Add("continue the run's programs", [&] { return sandbox.ContinuePrograms(); }, failure);
  steps_->Add(
      "reach the sandbox again",
      [&] { return sandbox.Reconnect(std::move(std::exchange(fds_, {}).front())); }, failure);
  steps_->Then([this](const std::optional<Failure>& failed) {
    if (failed) failed->Throw();
    submission_->client.Post(Ok{});
  });
}

}  // namespace cordon::launcher
