#include "launcher/sandbox/stage.h"

#include <sched.h>

#include "common/base/error.h"
#include "common/policy/guest.h"
#include "launcher/host/context.h"
#include "launcher/host/mounts.h"

namespace cordon::launcher {

Stage::Stage(const Instance& instance) : path_(StagePath(instance)) {
  Check(unshare(CLONE_NEWNS), "make a mount namespace");
  Check(mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr), "keep the run's mounts to itself");
  AttachMount(*NewMount("tmpfs", {{"size", "32m"}, {"mode", "755"}}), path_);
  for (const char* name : {"own", "shared"}) {
    AttachMount(*NewMount("tmpfs", {{"size", "64k"}, {"mode", "755"}}), path_ / name);
    Check(mount(nullptr, (path_ / name).c_str(), nullptr, MS_SHARED, nullptr),
          "let mounts reach the sandbox");
  }
}

}  // namespace cordon::launcher
