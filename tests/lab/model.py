"""A seeded model of an agent and a user who work on one folder, with git's own merge as the judge.

A case is one round: both edit, and then the run's changes are shown, applied and perhaps taken back.
"""

import json
import os
import random
import shutil
import signal
from collections import Counter

from harness import call, eventually
from repository import GIT

FOLDERS = ["", "", "a/", "a/b/", "c/", "d/"]
DUMP = "grep -r '' . --exclude-dir=.git"
KILL_POINTS = ["renameat2", "mkdirat", "unlinkat", "fsync", "utimensat", "rename", "pidfd_open"]


def read(top):
    files = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            with open(path := os.path.join(folder, name)) as file:
                files[os.path.relpath(path, top)] = file.read()
    return files


def write(top, files):
    for entry in top.iterdir():
        shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    for path, text in files.items():
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_text(text)


def delta(old, new):
    change = {(False, True): "added", (True, False): "deleted", (True, True): "modified"}
    return {path: change[path in old, path in new] for path in old | new if old.get(path) != new.get(path)}


def lines(files):
    return {line for text in files.values() for line in text.splitlines()}


class Model:
    def __init__(self, cordon, folder, seed):
        self.cordon, self.dice, self.tokens, self.seen = cordon, random.Random(seed), 0, Counter()
        self.has_git = seed % 4 == 0
        self.top, self.judge = folder / f"w{seed}", folder / "judge"
        self.top.mkdir()
        if not self.judge.exists():
            call("git", "init", "-q", "--bare", self.judge)
        write(self.top, {self.new_path(): self.text("base") for _ in range(14)})
        if self.has_git:
            self.user("git init -qb main; git add -A; git commit -qm first; git branch side")

    def token(self, who):
        self.tokens += 1
        return f"{who}-{self.tokens}-{self.dice.getrandbits(40):x}"

    def text(self, who):
        return "".join(self.token(who) + "\n" for _ in range(12))

    def new_path(self):
        return f"{self.dice.choice(FOLDERS)}f{self.dice.randrange(30)}"

    def user(self, script):
        return call("sh", "-fc", script.replace("git ", GIT + " "), cwd=self.top, check=False).stdout

    def edits(self, who, files):
        """A script of a few edits. Any may fail."""
        dice, steps = self.dice, []
        for _ in range(dice.randint(1, 3)):
            old, new = dice.choice(sorted(files) or ["none"]), self.new_path()
            folder, other = (dice.choice(FOLDERS[2:]).rstrip("/") for _ in range(2))
            make = f"mkdir -p ./{os.path.dirname(new)};"
            options = {
                f"sed -i '{dice.randint(1, 12)}s/.*/{self.token(who)}/' {old}": 12,
                f"{make} printf '{self.text(who)}' > {new}": 5,
                f"{make} mv -T {old} {new}": 3,
                f"rm {old}": 2,
                f"mv -T {folder} {other}": 1,
                f"rm -r {folder}": 0.4,
                f"rm {old} && mkdir {old} && echo {self.token(who)} > {old}/x": 0.4,
            }
            steps += dice.choices(list(options), list(options.values()))
        if self.has_git:
            options = {
                "true": 3,
                f"git add -A; git commit -qm {self.token(who)}": 6,
                "git add -A": 1,
                f"git add -A; git commit -qm {self.token(who)}; git switch -q {dice.choice(['main', 'side'])}": 1,
                f"git switch -qc {self.token(who)}": 1,
                "git stash -q": 0.4,
            }
            steps += dice.choices(list(options), list(options.values()))
        return "{ " + "\n".join(steps) + "; } </dev/null >/dev/null 2>&1"

    def inside(self, run, script="true"):
        """Returns the agent's files before and after the script."""
        sides, output = [{}, {}], b""
        run.send(f"{DUMP}; echo =; {script}; {DUMP}; echo =")
        while output.count(b"=") < 2 or not output.endswith(b"\n"):
            piece = os.read(run.process.stdout.fileno(), 1 << 16)
            assert piece
            output += piece
        for files, dump in zip(sides, output.decode().split("=")[:2], strict=True):
            for line in dump.strip().splitlines():
                path, _, text = line.removeprefix("./").partition(":")
                files[path] = files.get(path, "") + text + "\n"
        return sides

    def state(self):
        history = self.user("git for-each-ref; cat .git/HEAD; git ls-files -s") if self.has_git else ""
        return read(self.top), history

    def is_gits_merge(self, base, ours, theirs, result):
        stream = ""
        for name, files in {"base": base, "ours": ours, "theirs": theirs, "result": result}.items():
            stream += (
                f"commit refs/heads/{name}\nmark :{1 + (name != 'base')}\ncommitter a <a> 0 +0000\ndata 0\n"
            )
            stream += "from :1\ndeleteall\n" * (name != "base")
            stream += "".join(
                f"M 644 inline {path}\ndata {len(text)}\n{text}" for path, text in files.items()
            )
        git = ["git", "-C", self.judge, "-c", "fastimport.unpackLimit=0", "-c", "core.fsync=none"]
        expected = call(*git, "fast-import", "--quiet", "--force", input=stream + 'ls ""\n').stdout.split()[2]
        merged = call(*git, "merge-tree", "--write-tree", "ours", "theirs", check=False)
        return (merged.returncode, merged.stdout.strip()) == (0, expected)

    def command(self, *words):
        result = self.cordon(*words, "--json", cwd=self.top)
        assert result.returncode in (0, 1), result.stderr
        return json.loads(result.stdout)

    def undo(self, before):
        self.cordon("undo", cwd=self.top, check=True)
        assert self.state() == before
        self.seen["undone"] += 1

    def kill_an_apply(self, before):
        inject = (
            f"inject={(name := self.dice.choice(KILL_POINTS))}:signal=KILL:when={self.dice.randint(1, 3)}"
        )
        if self.has_git and name == "pidfd_open":
            inject = f"inject=pidfd_open:signal=KILL:when={self.dice.randint(20, 70)}"
        killed = self.cordon.host(
            "strace", "-e", name, "-e", inject, "cordon", "apply", cwd=self.top, check=False
        )
        self.seen["killed"] += killed.returncode < 0
        # The last apply is another's if this one was killed before it did anything.
        self.cordon("diff", "--json", cwd=self.top, check=True)
        if self.state() != before:
            self.undo(before)

    def review(self, base, theirs):
        """Returns whether it was applied."""
        before = self.state()
        ours = before[0]
        users = lines(ours) - lines(base) - lines(theirs)
        assert {entry["path"]: entry["change"] for entry in self.command("diff")["files"]} == delta(
            base, theirs
        )
        planned = self.command("apply", "--dry-run")
        does_something = planned["files"] or planned["refs"]
        if planned["files"] and not planned["conflicts"] and self.dice.random() < 0.1:
            self.kill_an_apply(before)
        assert self.state() == before
        applied = self.command("apply")
        assert [applied[key] for key in ["files", "conflicts"]] == [
            planned[key] for key in ["files", "conflicts"]
        ]
        assert applied["refs"].keys() == planned["refs"].keys()
        self.seen["cases"] += 1
        if applied["conflicts"]:
            assert (applied["applied"], self.state()) == (False, before)
            assert self.command("apply", "--conflicts")["files"] == planned["files"]
            assert users <= lines(read(self.top))
            self.undo(before)
            self.seen["conflicts"] += 1
            return False

        result = read(self.top)
        assert (delta(ours, result), users - lines(result)) == (applied["files"], set())
        assert self.is_gits_merge(base, ours, theirs, result)
        self.seen["merged"] += any(result.get(path) != theirs.get(path) for path in applied["files"])
        if self.has_git:
            tips = [line.split()[0] for line in before[1].splitlines() if "\trefs/heads/" in line]
            assert self.user(f"git rev-list {' '.join(tips)} --not --branches") == ""
        if does_something and self.dice.random() < 0.2:
            self.undo(before)
            assert self.command("apply")["files"] == applied["files"]
        return True

    def play(self):
        base = theirs = read(self.top)
        run = self.cordon.live("--workspace", self.top)
        rounds = 5 if self.has_git else 25
        for number in range(rounds):
            self.user(self.edits("user", read(self.top)))
            seen, edited = self.inside(run, self.edits("agent", theirs))
            assert seen == theirs
            theirs = edited
            if number == rounds - 1:
                self.end(run)
                self.user(self.edits("user", read(self.top)))
            if self.review(base, theirs):
                base = theirs
            elif self.has_git:
                break
            else:
                write(self.top, base)  # The user gives way.
        if self.has_git:
            call("git", "fsck", "--strict", cwd=self.top)
        self.cordon("kill", run.id)
        run.end()
        eventually(lambda: self.cordon("rm", run.id).returncode == 0)
        shutil.rmtree(self.top)
        shutil.rmtree(self.judge)
        return self.seen

    def end(self, run):
        if self.dice.random() < 0.3:
            os.kill(run.launcher_pid, signal.SIGKILL)
            run.process.wait(30)
            self.seen["crashes"] += 1
        else:
            self.cordon("kill", run.id, check=True)
