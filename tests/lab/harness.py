"""Drives Cordon as its users do."""

import contextlib
import json
import os
import select
import shlex
import shutil
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from mocks.lab import LAB, LEDGER

TOP = Path(__file__).parents[2]
PEERS = TOP / "build/conda/peers"
CLIENTS = Path(os.environ.get("LAB_CLIENTS", TOP / "build/clients/node_modules"))
SDKS = Path(os.environ.get("LAB_SDKS", TOP / "build/conda/sdks"))
CLOUDS = TOP / "build/conda/clouds/bin"
CONDA = TOP / "build/conda/test/bin"
OUTSIDE = ["ip", "netns", "exec", "internet"]
RUNTIME = os.environ["LAB_RUNTIME"]
KEY = os.environ["ANTHROPIC_API_KEY"]
WITH_CLIENTS = {"PATH": f"{CLIENTS / '.bin'}:{os.environ['PATH']}"}


def call(*command, check=True, **options):
    """Runs a command and captures what it prints."""
    options = {"timeout": 300, "text": True, "capture_output": True} | options
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run([str(word) for word in command], check=False, **options)
    assert not check or result.returncode == 0, (result.stdout, result.stderr)
    return result


def eventually(probe, seconds=60):
    """Waits for `probe` to give something true, and returns that."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.03)
    return value


def read_line(pipe, seconds=180):
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([pipe], [], [], seconds)[0], f"no more output after {line}"
        byte = os.read(pipe.fileno(), 1)
        assert byte, f"the output ended after {line}"
        line += byte
    return line.decode().rstrip("\n")


class Live:
    """A run that stays, and takes shell commands."""

    def __init__(self, process):
        self.process = process

    def describe(self):
        self.id, self.gateway = self.sh("echo $CORDON_RUN $CORDON_GATEWAY").split()
        self.gateway_address, port = self.gateway.removeprefix("http://").split(":")
        self.gateway_port = int(port)
        self.address = self.gateway_address.removesuffix("1") + "2"
        self.link = f"cordon-{self.id}"
        return self

    def send(self, script):
        os.write(self.process.stdin.fileno(), script.encode() + b"\n")

    def sh(self, script):
        """Returns its stdout and stderr, and sets `status`."""
        self.send(f"sh -c {shlex.quote(script)} </dev/null 2>&1; printf '\\n--end-- %s\\n' $?")
        lines = []
        while not (line := read_line(self.process.stdout)).startswith("--end--"):
            lines.append(line)
        self.status = int(line.split()[1])
        return "\n".join(lines).strip()

    def end(self):
        """Lets the shell exit, and returns what Cordon said."""
        return self.process.communicate(timeout=60)[1].decode()

    def pids(self, part=""):
        """The host's processes in the sandbox's cgroup, or in the one for `part`."""
        name = f"cordon-{self.id}{part}"
        return [
            p
            for p in all_pids()
            if any(line.endswith((name, f"{name}/inner")) for line in proc(p, "cgroup").splitlines())
        ]

    def pid_of(self, title):
        return min(pid for pid in self.pids() if proc(pid, "cmdline").startswith(title))

    @property
    def gateway_pid(self):
        return self.pids("-gateway")[0]

    @property
    def supervisor_pid(self):
        children = proc(self.launcher_pid, f"task/{self.launcher_pid}/children").split()
        return next(int(pid) for pid in children if "cordon-supervisor" in proc(pid, "cmdline"))

    @property
    def launcher_pid(self):
        """The run's monitor."""
        return int(status_of(self.gateway_pid)["PPid"])


def cgroups_named(pattern):
    """Unlike a glob, a walk goes on when another lab removes one of its own."""
    return [Path(path) for path, _, _ in os.walk("/sys/fs/cgroup") if Path(path).match(pattern)]


def all_pids():
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def proc(pid, name):
    """A file of /proc, or nothing if the process has gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def descriptors(pid):
    """What a process has open, by number. Whatever closes or ends meanwhile is left out."""
    found = {}
    with contextlib.suppress(OSError):
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                found[int(fd.name)] = os.readlink(fd)
    return found


def status_of(pid):
    return {
        key: value.strip() for key, _, value in (x.partition(":") for x in proc(pid, "status").splitlines())
    }


def with_runtime(arguments):
    return ("run", "--runtime", RUNTIME, *arguments[1:]) if RUNTIME and arguments[0] == "run" else arguments


@dataclass
class Cordon:
    """The CLI, as one user on one host."""

    prefix: list = field(default_factory=list)
    env: dict = field(default_factory=lambda: dict(os.environ))
    started: list = field(default_factory=list)

    @property
    def dir(self):
        return Path(self.env["CORDON_DIR"])

    def with_variables(self, env):
        """A variable that is None is unset."""
        return {name: str(value) for name, value in (self.env | (env or {})).items() if value is not None}

    def host(self, *command, env=None, **options):
        """Any command, as this user on this host."""
        return call(*self.prefix, *command, env=self.with_variables(env), **options)

    def __call__(self, *arguments, **options):
        return self.host("cordon", *with_runtime(arguments), **{"check": False} | options)

    def sh(self, script, *flags, **options):
        return self("run", *flags, "--", "sh", "-c", script, **options)

    def python(self, program, *flags, **options):
        return self("run", *flags, "--", "python3", "-c", program, **options)

    def spawn(self, *arguments, env=None):
        return self.spawn_program("cordon", *with_runtime(arguments), env=env)

    def spawn_program(self, *words, env=None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [*self.prefix, *map(str, words)]
        self.started.append(subprocess.Popen(command, env=self.with_variables(env), **pipes))
        return self.started[-1]

    def live(self, *flags, env=None):
        return Live(self.spawn("run", *flags, "--", "sh", env=env)).describe()

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json", check=True).stdout)

    def record(self, run="last"):
        return [json.loads(line) for line in self("audit", run, "--json", check=True).stdout.splitlines()]

    def configure(self, text, warm=0, warm_max=0):
        """Before the daemons start. Most tests that have a host of their own count what is on it."""
        (self.dir / "config.toml").write_text(
            f"runtimes = ['gvisor', 'crun']\nwarm = {warm}\nwarm_max = {warm_max}\n{text}"
        )

    def await_warm(self, count=1):
        eventually(lambda: len(list(self.dir.glob("run/warm/*"))) >= count)

    def ps(self):
        return json.loads(self("ps", "--json", check=True).stdout)

    def as_user(self, uid, groups="cordon"):
        switch = ["setpriv", f"--reuid={uid}", f"--regid={uid}", f"--groups={groups}"]
        return Cordon([*self.prefix, *switch], self.env | {"HOME": "/nonexistent"}, self.started)

    def stop_all(self):
        for process in self.started:
            process.kill()
            process.wait()
            for pipe in (process.stdin, process.stdout, process.stderr):
                with contextlib.suppress(OSError):
                    pipe.close()


class Ledger:
    """What the mock servers have seen since the test began."""

    def __init__(self):
        self.start = LEDGER.stat().st_size

    def entries(self, kind):
        with LEDGER.open() as file:
            file.seek(self.start)
            return [entry for entry in map(json.loads, file) if entry["kind"] == kind]

    @property
    def requests(self):
        return self.entries("request")


def set_script(*calls):
    (LAB / "script.json").write_text(json.dumps([{"name": name, "input": given} for name, given in calls]))


def daemon_pid(host, name):
    """The oldest, since each launcher has its fork server's command line."""
    return min(pid for pid in all_pids() if f"cordon-{name}\0--dir\0{host.dir}\0" in proc(pid, "cmdline"))


def show_program(name):
    """The flags that put one of the host's programs at /opt/NAME, wherever it is installed."""
    return "--mount", f"{Path(shutil.which(name)).resolve()}:/opt/{name}"


def show_npm():
    """The flags that put node and npm on the PATH inside."""
    package = Path(shutil.which("npm")).resolve().parents[1]
    return *show_program("node"), "--mount", f"{package}:/opt/npm", "--env", "PATH=/usr/bin:/bin:/opt"


NPM = "/opt/node /opt/npm/bin/npm-cli.js"
