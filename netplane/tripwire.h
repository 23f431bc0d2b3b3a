#pragma once

#include "netplane/bpf_objects.h"

struct tripwire_bpf;

namespace cordon::netplane {

// The loaded program that kills a watched uid's process when it executes a program.
class Tripwire : Immovable {
 public:
  Tripwire();

  // It goes on working when we are gone.
  void PinIn(const fs::path& folder);
  void Watch(uid_t uid, uint64_t cgroup);
  // Unless a later run has been given the uid.
  void Forget(uid_t uid, uint64_t cgroup);
  // Readable when there are trips to take.
  int fd() const { return trips_.fd(); }
  std::vector<uid_t> TakeTrips() { return trips_.Take<uid_t>(); }

 private:
  static void Destroy(tripwire_bpf* skeleton);

  Owned<tripwire_bpf, Destroy> skeleton_;
  Ring trips_;
};

}  // namespace cordon::netplane
