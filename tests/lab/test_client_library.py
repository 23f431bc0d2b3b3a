"""One process holds many runs through client/."""

import json
import re

from harness import TOP, read_line

RUNS = 100
TRACED = "fork,vfork,clone,clone3,getcwd,signalfd,signalfd4"


def test_one_process_holds_a_hundred_runs_with_no_terminal_and_no_fork(cordon, folder):
    names = [f"run-{number}" for number in range(RUNS)]
    for name in names:
        (own := folder / name).mkdir()
        (own / "marker").write_text(f"in {name}")
        (own / f"{name}.env").write_text("KEY=hidden")
        (own / "policy.toml").write_text("llm.anthropic.secret.command = ['cat', '../key']")
    (folder / "key").write_text("a-key-for-every-run")
    # The first run's planning blocks until all the others are up.
    (folder / "run-0/policy.toml").write_text("llm.anthropic.secret.command = ['cat', '../late-key']")
    cordon.host("mkfifo", folder / "late-key")

    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", f"trace={TRACED}", "-o", folder / "trace"]
    program = [TOP / "build/hold-runs", cordon.dir, *(folder / name for name in names)]
    holder = cordon.spawn_program("setsid", "env", "-C", "/", "WHO=the-process", *trace, *program)
    for _ in names[1:]:
        line = read_line(holder.stdout, 180)
        assert line.startswith("up "), line
    (folder / "late-key").write_text("a-key-that-came-late")
    assert read_line(holder.stdout) == "up run-0"
    assert sorted(run["name"] for run in cordon.ps()) == sorted(names)

    output, errors = holder.communicate(timeout=180)
    assert (holder.returncode, errors) == (0, b"")
    reports = {report.pop("name"): report for report in map(json.loads, output.splitlines())}
    assert reports == {
        name: {
            "status": number,
            "cause": "",
            "output": f"{name} in {name}\n",
            "errors": f"for {name}\n",
            "notices": [f"hiding {name}.env; --show GLOB shows them"],
        }
        for number, name in enumerate(names)
    }

    # A thread and posix_spawn share their parent's memory, and a fork does not.
    calls = re.findall(r"^\d+ +(\w+\(.*)", (folder / "trace").read_text(), re.M)
    assert [call for call in calls if "CLONE_VM" not in call] == []
    assert sum("CLONE_VFORK" in call for call in calls) == RUNS
