#include "client/host/advice.h"

#include "common/base/text.h"
#include "common/host/instance.h"

namespace cordon::client {
namespace {

std::string CeilingAdvice(const std::string& ceiling, const std::string& config) {
  const std::map<std::string, std::string> own_fixes = {
      {"runs", "end one, or "},
      {"records", "remove some with `cordon rm` or `cordon prune`, or "},
      {"memory", "end a run, or "},
      {"disk", "`cordon prune` frees some, and "},
      {"pids", "ask for fewer with --pids, or "},
  };
  return fmt::format("{}the administrator sets ceilings.{} in {}",
                     own_fixes.contains(ceiling) ? own_fixes.at(ceiling) : "", ceiling, config);
}

std::string NotFoundAdvice(Facts& facts) {
  if (facts.contains("grant"))
    return "`cordon inspect` lists them, and what its policy allows cannot be revoked";
  if (facts["scope"] == "live") return "`cordon ps --all` also lists those that have ended or are paused";
  return facts["scope"] == "stored" ? "`cordon ps --all` lists them" : "";
}

std::string UnshareableAdvice(const std::string& why) {
  if (why == "idmap") return "move it to ext4, XFS or Btrfs, or leave out any --in-place";
  return why == "submount" ? "use a folder without, or for a workspace --in-place" : "";
}

std::string SystemAdvice(Facts& facts) {
  if (facts["errno"] == "EMFILE") return "raise the limit on open files, as with `ulimit -n`";
  if (facts.contains("uncaptured"))
    return "the changes stay on the run's disk, and `cordon diff` tries again";
  if (facts["errno"] != "ENOSPC" && facts["errno"] != "EDQUOT") return "";
  return facts.contains("base_of")
             ? "free some with `cordon prune`, or have git ignore the large folders, or use --in-place"
             : "free some, and try again";
}

std::string AdviceFor(Code code, Facts facts) {
  switch (code) {
    case Code::kCeilingReached:
      return CeilingAdvice(facts["ceiling"], facts["config"]);
    case Code::kNameInUse:
      return "choose another name, or end it: cordon kill " + facts["name"];
    case Code::kNotFound:
      return NotFoundAdvice(facts);
    case Code::kRunIsLive:
      if (facts["wanted"] == "remove") return "end it first: cordon kill " + facts["run"];
      return facts["wanted"] == "changes" ? "wait for it, or copy files out with `cordon cp`" : "";
    case Code::kRuntimeNotOffered:
      return "its administrator lists them as `runtimes` in " + facts["config"];
    case Code::kUnshareableFolder:
      return UnshareableAdvice(facts["why"]);
    case Code::kGatewayUnreachable:
      return facts["firewall_fix"].empty()
                 ? "`cordon doctor` checks the host's routes and firewall"
                 : "the host's firewall must be in the way; let it through: " + facts["firewall_fix"];
    case Code::kPoolExhausted:
      if (!facts.contains("config")) return "";
      return fmt::format("end a run, or set another `pool` in {}, such as a /14, and restart the daemons",
                         facts["config"]);
    case Code::kDaemonsDown:
      return "to start Cordon: " + SudoCommand("up");
    case Code::kMemoryLimit:
      return "raise the limit with --memory";
    case Code::kOutputLimit:
      return "raise it with --output";
    case Code::kNoAnswer:
      return facts.contains("part")
                 ? "it may be stopped, or the host overloaded; `cordon doctor` checks the host"
                 : "";
    case Code::kPeerGone:
      return facts.contains("part") ? "`cordon doctor` checks the host" : "";
    case Code::kCannotRestore:
      return "--files starts from the files alone";
    case Code::kLaterVersion:
      return "upgrade this Cordon";
    case Code::kSystemError:
      return SystemAdvice(facts);
    default:
      return "";
  }
}

}  // namespace

Failure Advised(Failure failure) {
  const std::string advice = AdviceFor(failure.code, failure.facts);
  if (!failure.message.contains(advice))
    failure.message = fmt::format("{}; {}", Trim(failure.message), advice);
  return failure;
}

std::string SudoCommand(std::string_view command) {
  const fs::path program = SiblingProgram("cordon");  // sudo has a PATH of its own.
  return fmt::format("sudo {} {}", IsWithin(program, "/usr") ? "cordon" : ShellWords({program}), command);
}

}  // namespace cordon::client
