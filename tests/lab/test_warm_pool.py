"""The warm pool follows demand."""

import os
import stat

import pytest

from harness import TOP, call, eventually
from repository import ALICE

DEBIAN = TOP / "build/debian-image.tar"
VIEW = """id; env | cut -d= -f1 | sort; cut -d' ' -f2,3 /proc/mounts | sort; cat /proc/self/limits; nproc; ls -A / /run/cordon ~
grep Cap /proc/self/status; df --output=size /work"""


def start(host, text="", **pool):
    host.configure(text, **pool)
    host("up", check=True)
    return host


def await_pool(host, count, live=0):
    """Each has a lease from the start of its boot to the end of its clean-up."""
    eventually(
        lambda: [len(list(host.dir.glob(f"run/{kind}/*"))) for kind in ("warm", "leases")]
        == [count, count + live],
        60,
    )


def was_warm(host, *flags):
    host.sh("true", *flags, check=True)
    return host.record()[0]["warm"]


@pytest.mark.parametrize(
    "flags",
    [
        ("--memory", "1G", "--cpus", "1", "--disk", "1G"),
        ("--root",),
        ("--image", DEBIAN),
        ("--runtime", "crun"),
    ],
    ids=["limits", "root", "image", "crun"],
)
def test_a_kind_that_was_used_starts_warm_and_looks_the_same(scratch_host, flags):
    host = start(scratch_host, warm_max=4)
    cold = host.sh(VIEW, *flags).stdout
    assert not host.record()[0]["warm"]
    await_pool(host, 1)
    assert (host.sh(VIEW, *flags, "--timeout", "1h").stdout, host.record()[0]["warm"]) == (cold, True)
    await_pool(host, 1)
    assert not was_warm(host, *flags, "--pids", "99")


@pytest.mark.parametrize("flags", [(), ("--root",), ("--image", DEBIAN)], ids=["plain", "root", "image"])
def test_a_fork_starts_warm_after_one_of_any_run_and_has_its_own_parents_network(scratch_host, flags):
    host = start(scratch_host, warm_max=8)
    run = ("run", "-d", "--allow", "www.example.org", *flags, "--", "sleep", 600)
    parents = [host(*run, check=True).stdout.strip() for _ in range(2)]
    await_pool(host, 2, live=2)
    script = "cat /etc/resolv.conf; getent hosts www.example.org >/dev/null && echo found"

    views = []
    for number, parent in enumerate(parents):
        copy = host("fork", parent, check=True).stdout.strip()
        assert host.record(copy)[0]["warm"] == (number > 0)
        views.append(host("exec", parent, "--", "sh", "-ec", script, check=True).stdout)
        assert host("exec", copy, "--", "sh", "-ec", script).stdout == views[-1]
        assert "found" in host("exec", "-t", copy, "--", "sh", "-ec", script).stdout
        await_pool(host, 3, live=3 + number)
    assert views[0] != views[1]


def test_an_images_sandbox_is_only_for_its_user_its_mounts_and_the_cache(scratch_host, folder):
    host = start(scratch_host, warm_max=8)
    assert not was_warm(host, "--image", DEBIAN)
    await_pool(host, 1)
    assert not was_warm(host, "--image", DEBIAN, "--mount", f"{TOP / 'docs'}:/in")
    (root := folder / "root").mkdir()
    call("tar", "--no-same-owner", "-xf", TOP / "build/debian.tar", "-C", root)
    for user in (host, host, host.as_user(ALICE)):
        await_pool(host, 2)
        assert not was_warm(user, "--image", root)


def test_a_burst_grows_the_pool_to_its_bound_and_another_kind_still_gets_a_place(scratch_host):
    host = start(scratch_host, warm=1, warm_max=4)
    await_pool(host, 1)
    burst = [host.spawn("run", "--", "true") for _ in range(8)]
    assert [run.wait(60) for run in burst] == [0] * 8
    await_pool(host, 4)
    assert not was_warm(host, "--memory", "1G")
    eventually(lambda: len({path.suffix for path in host.dir.glob("run/warm/*")}) == 2)
    await_pool(host, 4)
    assert was_warm(host, "--memory", "1G")


def test_the_pool_gives_its_subnets_to_runs_of_another_kind(scratch_host):
    host = start(scratch_host, "pool = '10.42.0.0/21'", warm_max=3)
    for pids in (101, 102, 103):
        was_warm(host, "--pids", pids)
        await_pool(host, pids - 100)
    assert len({host.live("--pids", 200 + number).address for number in range(8)}) == 8


def test_a_killed_one_is_replaced_and_no_longer_counted(scratch_host):
    host = start(scratch_host, warm=1)
    await_pool(host, 1)
    (first,) = host.dir.glob("run/warm/*")
    call("kill", "-9", first.stem)
    eventually(lambda: not first.exists())
    await_pool(host, 1)


def test_one_that_does_not_listen_yet_keeps_its_name(scratch_host):
    host = start(scratch_host, warm=1)
    await_pool(host, 1)
    (ready,) = host.dir.glob("run/warm/*")
    ready.rename(ready.with_suffix(".other"))
    os.mknod(ready, stat.S_IFSOCK)  # As between bind and listen.
    assert not was_warm(host)
    assert ready.exists()
