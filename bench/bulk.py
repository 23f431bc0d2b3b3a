"""The gateway's memory while a gigabyte of git passes."""

from collections.abc import Iterator

from .measure import Row, detached, gateway_and_launcher, proc_number, restart, run

REPOSITORY = "https://github.com/acme/widgets"
PUSH = f"""git clone -q {REPOSITORY} a; cd a; for n in $(seq 16); do head -c 64M /dev/urandom > $n; done
git -c core.compression=0 -c core.bigFileThreshold=1m add .; git commit -qm big; git -c core.bigFileThreshold=1m push -q origin main"""
CLONE = f"git clone -q --bare {REPOSITORY} b; test $(du -sm b | cut -f1) -ge 1024"


def peak_mebibytes(script: str) -> float:
    with detached("--runtime", "crun", "--git", REPOSITORY, "--push", "main") as name:
        run("cordon", "exec", name, "--", "sh", "-ec", script)
        return proc_number(gateway_and_launcher(name)[0], "status", "VmHWM") / 1024


def rows() -> Iterator[Row]:
    restart("warm = 0")
    peaks = [peak_mebibytes(PUSH), peak_mebibytes(CLONE)]
    idle = [peak_mebibytes("true") for _ in peaks]
    yield Row("The gateway's peak memory in a 1 GiB push, and a clone", "MiB", peaks, "idle", idle)
