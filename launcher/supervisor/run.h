#pragma once

#include <csignal>
#include <list>

#include "launcher/inspector/workspace_watch.h"
#include "launcher/monitor/slot.h"
#include "launcher/sandbox/sandbox.h"
#include "launcher/sandbox/workspace.h"
#include "launcher/supervisor/parking.h"
#include "launcher/supervisor/recorder.h"

namespace cordon::launcher {

// The life of one run: fits a cell out for it, watches over it, and tells the CLI how it ended. Whatever
// fails or goes away, the CLI included, ends the run.
class Run : Immovable {
 public:
  Run(const Context& context, Cell& cell, Order& order, bool warm);

  // Returns once everyone who waits has been answered. What is left to undo is the cell's.
  void Live();

 private:
  // A `cordon exec` that is under way.
  struct Visit {
    Channel cli;
    std::optional<Console> console;
  };

  // run.cpp
  void Prepare();
  std::vector<int> Awaited(bool resting);
  void Supervise();
  void Attend(int ready);
  void Tick();
  void OnCli();
  void OnInit();
  bool ReadGateway(Clock::time_point deadline = kNever);
  void ReadNetplane();
  void ReadBatch();
  size_t ReadTrace();
  void StartCommandIfCovered();
  void End(Ending ending, int status, std::string cause = {});
  void Kill(std::string cause) { End(Ending::kKilled, 128 + SIGKILL, std::move(cause)); }
  void Conclude();

  // run_control.cpp: what other launchers bring.
  void OnControl();
  void Obey(const KillRequest& request, Channel& asker, std::vector<Fd>& fds);
  void Obey(const StopRun& request, Channel& asker, std::vector<Fd>& fds);
  void Obey(const ListRequest& request, Channel& asker, std::vector<Fd>& fds);
  void Obey(const ExecRequest& request, Channel& asker, std::vector<Fd>& fds);
  void Obey(const Splice& request, Channel& asker, std::vector<Fd>& fds);
  void Obey(const Grant& request, Channel& asker, std::vector<Fd>& fds);
  void Announce(const Grant& grant, const char* kind);
  void SpliceToPeer(const Splice& request, const std::vector<Fd>& fds);

  const Policy& policy() const { return order_->request.policy; }
  Sandbox& sandbox() { return *cell_->sandbox; }
  RunEnded& summary() { return recorder_.summary(); }

  const Context* context_;
  Cell* cell_;
  Order* order_;
  Fd stop_ = CatchSignals({SIGTERM, SIGINT});
  Clock::time_point began_ = Clock::now();
  RunInfo info_;
  Recorder recorder_;
  Parking parking_;
  Grants grants_;
  Furnish furnish_;
  std::optional<WorkspaceMounts> workspace_;
  Fd watched_folder_;
  std::optional<WorkspaceWatch> watch_;
  Fd terminal_;                      // Held if the CLI has no use for it, or the init would be hung up on.
  std::optional<Envelope> command_;  // Until it can be started.
  std::optional<std::map<std::string, std::string>> env_;  // The command's, once it has been started.
  std::list<Visit> visits_;
  std::vector<Channel> killers_;  // Who wait to hear that it is done.
  std::string asking_;
  Clock::time_point next_batch_;
  unsigned unanswered_ = 0;  // Grants that the gateway has yet to confirm.
  bool covered_ = false;
  bool serves_others_ = false;  // Over sockets whose traffic we cannot see.
  bool ended_ = false;
};

}  // namespace cordon::launcher
