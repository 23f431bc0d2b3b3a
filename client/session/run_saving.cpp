// How a live run's memory is saved, and how a run starts from that.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "client/host/launcher.h"
#include "client/runs/stored_runs.h"
#include "client/saved/system_copy.h"
#include "client/session/run.h"
#include "common/base/text.h"
#include "common/stored/tally_file.h"

namespace cordon::client {
namespace {

// A short `cordon exec` is waited for.
constexpr std::chrono::seconds kExecPatience{3};
constexpr std::chrono::minutes kDetachLimit{10};  // The init saves root's system first.
constexpr std::chrono::seconds kForgetRetryDelay{1};
constexpr size_t kLongestMappedList = 16 * kMiB;

void MarkRunPaused(const Instance& instance, const std::string& id, bool is_paused) {
  ResultOf(AskLauncher<Ok>(instance, StartDaemons::kNever, MarkPaused{id, is_paused}));
}

std::string WhyNotSaved(std::string_view runtimes_words) {
  if (runtimes_words.contains("not savable"))
    return "a program that `cordon exec` started still has that command's stdin; start it with </dev/null";
  if (runtimes_words.contains("deleted") || runtimes_words.contains("invalidated"))
    return "a program has a deleted file open, which only a newer runsc can save";
  if (runtimes_words.contains("no space left")) return "the host's disk is full; `cordon prune` frees some";
  return std::string(Split(Trim(runtimes_words), '\n').front().substr(0, 500));
}

}  // namespace

void Run::RequireSavable() const {
  const auto refuse = [](std::string_view why) {
    Fail(Code::kCannotSave, "the memory cannot be saved, as {}", why);
  };
  if (policy().runtime == "crun") refuse("only gVisor can do that");
  if (policy().workspace.in_place)
    refuse("the workspace is in place, and so would not stay as the programs know it");
  if (has_outside_input_)
    refuse("the command reads a pipe or a file from outside; give it </dev/null, or use -d");
}

void Run::PrepareToRestore() {
  const StoredSnapshot& snapshot = *options_.from;
  snapshot.RequireFit(policy());
  if (const fs::path tallies = snapshot.folder() / SavedRun::kTallies; fs::exists(tallies) && saved_)
    fs::create_hard_link(tallies, saved_->Tallies());
  if (options_.restoring == Restoring::kFiles) return;
  memory_ = snapshot.note().memory.value();
  plan_.AdaptTo(*memory_);
  snapshot.VerifyMemory();
}

std::vector<Fd> Run::OpenTallies(GatewaySecrets& secrets) const {
  std::vector<Fd> files;
  secrets.shares_budgets = saved_ && fs::exists(saved_->Tallies());
  if (secrets.shares_budgets) files.push_back(TallyFile::OpenOrMake(saved_->Tallies()));
  if (const auto& common = options_.common_budget) {
    secrets.common_budget = common->dollars;
    secrets.has_share_of_common = common->is_split;
    files.push_back(TallyFile::OpenOrMake(common->tallies));
  }
  return files;
}

template <class Answer>
Task<Answer> Run::Await(std::optional<Answer>& answer, Clock::duration limit) {
  for (const auto deadline = After(limit); !answer;) {
    if (ended_) Fail(Code::kPeerGone, "the run has ended");
    if (Clock::now() >= deadline) Fail(Code::kNoAnswer, "a part of the run did not answer in time");
    co_await Race(news_->Wait(), Sleep(std::chrono::seconds(1)));
  }
  Answer taken = std::move(*answer);
  answer.reset();
  co_return taken;
}

Task<GatewayMemory> Run::PrepareGatewayForSave(bool shares_budgets, bool resets_connections) {
  std::vector<Fd> tallies;
  if (shares_budgets) {
    co_await RunOffLoop([this] {
      if (!saved_)
        saved_.emplace(SavedRun::Draft(instance_, ProjectFolder())).AssignTo(id(), *options_.recipe);
    });
    tallies.push_back(TallyFile::OpenOrMake(saved_->Tallies()));
  }
  gateway_->Post(GetGatewayMemory{resets_connections}, Borrow(tallies));
  const auto answer = std::make_shared<std::optional<GatewayMemory>>();
  recalls_.push(answer);
  co_return co_await Await(*answer, kReplyLimit);
}

// Returns the init's end of its next channel.
Task<Fd> Run::DisconnectInit(int mapped_files, bool ends_execs) {
  for (const auto patience = After(kExecPatience);;) {
    supervisor_->Post(DetachInit{ends_execs}, {mapped_files});
    auto [answer, fds] = co_await Await(init_disconnected_, kDetachLimit);
    if (!answer.failure) co_return FdQueue(std::move(fds)).Take();
    if (Clock::now() >= patience)
      Fail(Code::kCannotSave, "the memory cannot be saved, as {}", answer.failure->message);
    co_await Sleep(std::chrono::milliseconds(20));
  }
}

Task<MemoryImage> Run::TakeCheckpoint(fs::path folder, bool with_kept_home) {
  SaveSandbox request;
  std::vector<Fd> fds;
  MakeFolder(folder / snapshot_file::kMemory, 0700);
  fds.push_back(Open(folder / snapshot_file::kMemory, O_RDONLY));
  fds.emplace_back(Check(memfd_create("errors", MFD_CLOEXEC), "make a file"));
  for (const auto& [name, inside] : guest::kOwnFolders) {
    if (inside == std::string_view(guest::kHome) && policy().KeepsHome() && !with_kept_home) continue;
    request.folders.emplace_back(name);
    fds.push_back(Open(folder / name, O_WRONLY | O_CREAT | O_EXCL, 0600));
  }
  launcher_->Post(request, Borrow(fds));
  auto [answer, init] = co_await Await(sandbox_saved_, kCaptureLimit);
  if (answer.failure && answer.failure->facts["errno"] == "EFBIG")
    Fail(Code::kCannotSave, "the run's files come to more than twice its --disk; remove its sparse files");
  if (answer.failure && answer.failure->code != Code::kCannotSave) answer.failure->Throw();
  if (answer.failure) {
    const uint64_t size = std::min<uint64_t>(StatusOf(*fds[1]).st_size, 64 * kKiB);
    Fail(Code::kCannotSave, "{}: {}", answer.failure->message, WhyNotSaved(TextOf(Extent{*fds[1], 0, size})));
  }
  CopyWhole(*init.at(0), folder / snapshot_file::kInit);
  co_return std::move(answer.image);
}

// Even with no changes, as the programs know their base.
void Run::SaveFiles(const fs::path& folder, SnapshotNote& note, bool with_system) const {
  if (policy().root && with_system) CopySystem(saved_->folder(), folder);
  if (std::ranges::all_of(shares_->list(), [](const Share& share) { return share.tree.layers.empty(); }))
    return;
  const KeptChanges kept(instance_, plan_.environment(), ResultOf(FindStoredRun(instance_, id())), true);
  SaveChanges(kept, policy(), folder, note);
}

Task<SnapshotNote> Run::SaveMemory(SaveRequest request,
                                   std::function<void(const SnapshotNote&)> publish_pause, bool ends_execs) {
  RequireSavable();
  while (is_saving_ && !ended_) co_await news_->Wait();
  if (ended_) Fail(Code::kPeerGone, "the run has ended");
  StartCommand again;
  const std::vector<Fd> pipes = Reconnect(again);
  const Fd mapped_files(Check(memfd_create("mapped", MFD_CLOEXEC), "make a file"));
  is_saving_ = true;
  Fd channel;
  bool stays_stopped = false;
  const OnExit go_on([&] {
    is_saving_ = static_cast<bool>(channel);
    if (stays_stopped || !channel) return;
    BestEffort([&] {
      launcher_->Post(ContinueSandbox{}, {*channel});
      supervisor_->Post(again, Borrow(pipes));
    });
  });
  channel = co_await DisconnectInit(*mapped_files, ends_execs);

  SnapshotNote note{id(), NowMs(), policy().root, policy().image, plan_.pinned_image().digest};
  note.recipe = options_.recipe;
  SavedMemory& memory = note.memory.emplace();
  launcher_->Post(StopPrograms{});
  const ProgramsStopped stopped = co_await Await(stopped_, kCaptureLimit);
  if (stopped.failure) stopped.failure->Throw();
  memory.gateway =
      co_await PrepareGatewayForSave(request.for_forks || publish_pause, stopped.needs_connections_reset);
  memory.image =
      co_await TakeCheckpoint(request.folder, !publish_pause);  // What a paused run keeps stays where it is.

  if (const auto terminal = live_terminal()) memory.terminal = TerminalSettings::Of(**terminal);
  co_await RunOffLoop([&] {
    const uint64_t size = std::min<uint64_t>(StatusOf(*mapped_files).st_size, kLongestMappedList);
    plan_.DescribeIn(memory, TextOf(Extent{*mapped_files, 0, size}));
    SaveFiles(request.folder, note, !publish_pause);
    if (publish_pause) publish_pause(note);
  });
  stays_stopped = static_cast<bool>(publish_pause);
  co_return note;
}

Task<SnapshotNote> Run::Save(SaveRequest request) {
  while (!news_) co_await Sleep(std::chrono::milliseconds(1));
  request.for_forks = request.for_forks && options_.recipe;
  SnapshotNote note{id(), NowMs(), policy().root, policy().image, plan_.pinned_image().digest};
  note.recipe = options_.recipe;
  if (request.with_memory) {
    note = co_await SaveMemory(request, nullptr, false);
  } else {
    co_await PrepareGatewayForSave(request.for_forks);
  }
  if (request.for_forks)
    fs::create_hard_link(saved_->Tallies(), fs::path(request.folder) / SavedRun::kTallies);
  co_return note;
}

Task<> Run::Pause() { return Pause(false); }

Task<> Run::Pause(bool is_out_of_time) {
  if (!options_.recipe) Fail(Code::kCannotSave, "this run has no recipe to be resumed by");
  std::optional<SnapshotDraft> draft;
  co_await RunOffLoop([&] { draft.emplace(instance_, PausedRun{id()}); });
  SaveRequest request;
  request.folder = draft->folder();
  const std::function<void(const SnapshotNote&)> publish_pause = [&](const SnapshotNote& note) {
    draft->Publish(note);
    try {
      MarkRunPaused(instance_, id(), true);
    } catch (const Error&) {
      draft.reset();  // It has the lock that removing waits for.
      StoredSnapshot::RemovePaused(instance_, id());
      throw;
    }
  };
  co_await SaveMemory(request, publish_pause, is_out_of_time);
  supervisor_->Post(StopRun{Code::kPaused, is_out_of_time ? "its time limit" : "cordon pause"});
  end_deadline_->ExpectEndNow();
}

Task<> Run::PauseAtTimeLimit() {
  using std::chrono::milliseconds;
  while (Clock::now() < time_limit_)
    co_await Race(news_->Wait(), Sleep(std::chrono::ceil<milliseconds>(time_limit_ - Clock::now())));
  try {
    co_await Pause(true);
  } catch (const Error& error) {
    if (!ended_) closing_notices_.push_back(fmt::format("the run could not be paused: {}", error.what()));
    supervisor_->Post(StopRun{Code::kTimeLimit});
  }
  while (true) co_await WhenReadable(-1);
}

bool Run::ResumesPaused() const { return options_.resumes && options_.resumes->run.work.is_paused; }

// A paused run that did not go on must still be there to resume.
Run::~Run() {
  if (ResumesPaused() && saved_)
    BestEffort([&] { saved_->AssignTo(options_.resumes->run.id, saved_->ReadRecipe()); });
}

Task<> Run::ForgetPaused() {
  StoredRun& paused = options_.resumes->run;
  paused.work.is_paused = false;
  try {
    co_await RunOffLoop([&] {
      MarkRunPaused(instance_, paused.id, false);
      StoredSnapshot::RemovePaused(instance_, paused.id);
    });
    forget_failure_.reset();
  } catch (const std::exception& error) {
    forget_failure_ = fmt::format("the memory of run {0} is still stored, as {1}; remove it: cordon rm {0}",
                                  paused.id, error.what());
  }
}

// A run outlives the launcher, which may be back soon.
Task<> Run::RetryForgetPaused() {
  while (forget_failure_) {
    co_await Sleep(kForgetRetryDelay);
    co_await ForgetPaused();
  }
  while (true) co_await WhenReadable(-1);
}

}  // namespace cordon::client
