// Each sandbox is held by a process of its own, so that none ends with the server.
#pragma once

#include "client/session/run.h"
#include "server/base/narrowing.h"

namespace cordon::server {

// The word with which `cordon` becomes such a process.
inline constexpr std::string_view kHolderWord = "hold-for-server";

struct HoldOrder {
  std::string name;
  std::vector<client::PolicyLayer> layers;
  Narrowing narrowing;
  std::string project;  // Whose caches it has.
  std::optional<double> total_budget;
  std::string tallies;
  bool is_budget_split = false;  // Between the nodes of a cluster.
  // It is a plain run of the user's, with their standing policies and no envd, and ends with the server.
  bool is_local = false;

  // At most one of these three says what it starts from.
  std::string snapshot;
  std::string paused_run;
  std::string draft;
  std::optional<client::SnapshotNote> drafts_note;
  bool takes_only_files = false;
};
CORDON_FORMAT(HoldOrder, ("server.hold", 1, true), name, layers, narrowing, project, total_budget, tallies,
              is_budget_split, is_local, snapshot, paused_run, draft, drafts_note, takes_only_files)

struct Held {
  std::string run;
  Fd lifeline;  // A local run ends when this closes.
};

Task<Held> StartHolder(const client::Environment& environment, HoldOrder order);
// The other side, with its channel on stdin. Returns the exit status.
int BeHolder(const Instance& instance, client::Environment environment);

}  // namespace cordon::server
