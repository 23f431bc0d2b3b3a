"""What the groups share: timing, pairing, and the lab's Cordon."""

import contextlib
import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

TOP = Path(__file__).parents[1]
LAB = Path(os.environ["LAB"])
CORDON_DIR = Path(os.environ["CORDON_DIR"])
PACKAGES = TOP / "build/peers/node_modules"
HOST, INTERNET = "203.0.113.1", "203.0.113.10"
OUTSIDE = ["ip", "netns", "exec", "internet"]
Sample = Callable[[], float]


@dataclass
class Row:
    """Samples that were taken in turn, so that each pair met the same machine."""

    measure: str
    unit: str
    ours: list[float]
    peer: str
    theirs: list[float]
    more_is_better: bool = False

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def __str__(self) -> str:
        low, _, high = statistics.quantiles(self.ratios, method="inclusive")
        ours, theirs = (
            f"{float(f'{statistics.median(x):.3g}'):g} {self.unit}" for x in (self.ours, self.theirs)
        )
        return f"| {self.measure} | {ours} | {self.peer}: {theirs} | {self.ratio:.3g} ({low:.3g} to {high:.3g}) |"


def in_turn(count: int, *samples: Sample) -> list[list[float]]:
    """After one round that is thrown away."""
    rounds = [[sample() for sample in samples] for _ in range(count + 1)]
    return [list(column) for column in zip(*rounds[1:], strict=True)]


def run(*command: object, folder: Path | None = None) -> str:
    done = subprocess.run(
        [str(word) for word in command],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{command}: {done.stdout}{done.stderr}")
    return done.stdout.strip()


def milliseconds(*command: object) -> float:
    started = time.perf_counter()
    run(*command)
    return (time.perf_counter() - started) * 1000


def percentile(samples: list[float], rank: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[rank - 1]


def restart(config: str) -> None:
    run("cordon", "down")
    (CORDON_DIR / "config.toml").write_text(f"runtimes = ['gvisor', 'crun']\n{config}")
    run("cordon", "up")


def settle(warm: int = 0) -> None:
    """Waits until the pool is full and the last run has been cleared away, so that neither slows the next sample."""
    live = len(json.loads(run("cordon", "ps", "--json")))
    deadline = time.monotonic() + 20 + warm
    while (
        len(list(CORDON_DIR.glob("run/warm/*"))) < warm
        or len(list(CORDON_DIR.glob("run/leases/*"))) > warm + live
    ):
        assert time.monotonic() < deadline, f"the pool did not settle at {warm}"
        time.sleep(0.01)
    time.sleep(0.05)


@contextlib.contextmanager
def detached(*flags: object) -> Iterator[str]:
    name = run("cordon", "run", "--detach", *flags)
    try:
        yield name
    except RuntimeError:
        subprocess.run(["cordon", "logs", name], check=False)
        raise
    finally:
        subprocess.run(["cordon", "kill", name], capture_output=True, check=False)


@contextlib.contextmanager
def serving(*command: object, outside: bool = False) -> Iterator[int]:
    """A server on the lab's host, or on its internet. Gives its pid."""
    with subprocess.Popen([*OUTSIDE * outside, *map(str, command)]) as server:
        time.sleep(0.5)
        try:
            yield server.pid
        finally:
            server.terminate()


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def proc(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except OSError:
        return ""


def proc_number(pid: int, name: str, key: str) -> int:
    return int(proc(pid, name).split(f"{key}:")[1].split()[0])


def gateway_and_launcher(name: str) -> list[int]:
    """The run's gateway, its monitor, and its supervisor."""
    gateway = next(pid for pid in pids() if f"cordon-{name}-gateway" in proc(pid, "cgroup"))
    monitor = proc_number(gateway, "status", "PPid")
    children = map(int, proc(monitor, f"task/{monitor}/children").split())
    return [gateway, monitor, *(pid for pid in children if "cordon-supervisor" in proc(pid, "cmdline"))]


def cpu_microseconds(processes: list[int]) -> float:
    threads = [thread for pid in processes for thread in Path(f"/proc/{pid}/task").iterdir()]
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1000
