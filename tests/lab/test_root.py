"""--root: installing packages, other users, and what stays fenced."""

import os
import shutil
import stat

import pytest

from harness import TOP, call, eventually, status_of
from mocks import registry
from repository import ALICE

# It needs a user of its own, a setuid program, a file in /etc, and a folder in /var.
PACKAGE = """
mkdir -p p/DEBIAN p/usr/bin p/etc; echo hi > p/etc/greeting; echo /etc/greeting > p/DEBIAN/conffiles
printf 'Package: greet\\nVersion: 1\\nArchitecture: all\\nDepends: libc6\\nMaintainer: a\\nDescription: b\\n' > p/DEBIAN/control
printf '#!/bin/sh\\ncat /etc/greeting' > p/usr/bin/greet; chmod 4755 p/usr/bin/greet
printf '#!/bin/sh -e\\nuseradd -r greeter; install -do greeter /var/lib/greet; su greeter -c "touch /var/lib/greet/own"' > p/DEBIAN/postinst
chmod 755 p/DEBIAN/postinst; dpkg-deb -b p $STATIC/greet.deb; cd $STATIC; dpkg-scanpackages . | sed 's,: ./,: ,' > Packages
"""
SOURCE = f"deb [trusted=yes] https://{registry.HOST}/static /\n"
INSTALLED = "greet; stat -c %a /usr/bin/greet; stat -c %U /var/lib/greet/own"


@pytest.fixture
def apt(folder):
    """The variables of a user whose apt knows one package."""
    registry.STATIC.mkdir()
    call("sh", "-ec", PACKAGE, cwd=folder, env=os.environ | {"STATIC": str(registry.STATIC)})
    (folder / "etc").mkdir()
    (folder / "etc/sources.list").write_text(SOURCE)
    (folder / "etc/auth.conf").write_text(f"machine {registry.HOST} login me password {registry.TOKEN}\n")
    (folder / "apt.conf").write_text(f'Dir::Etc "{folder}/etc";')
    yield {"APT_CONFIG": folder / "apt.conf"}
    shutil.rmtree(registry.STATIC)


def setuid_files(top):
    return call("find", top, "-type", "f", "-perm", "/6000").stdout


def test_apt_installs_on_the_hosts_usr_and_a_resumed_run_has_it(cordon, apt):
    alice = cordon.as_user(ALICE)
    script = f"sudo apt-get install -qqy greet >&2 && rm -r /usr/share/doc/bash /usr/bin/yes && {INSTALLED}"
    first = alice.sh(script, "--root", "--packages", "apt", "--name", "dev", env=apt)
    assert first.stdout == "hi\n4755\ngreeter\n", first.stderr
    assert "alarm" not in first.stderr

    again = f"{INSTALLED}; ls /usr/share/doc/bash /usr/bin/yes; apt-get purge -qqy greet >&2"
    second = alice("resume", "dev", "--", "sh", "-c", again, env=apt)
    assert (second.stdout, "alarm" in second.stderr) == (first.stdout, False)
    assert alice("resume", "dev", "--", "greet", env=apt).returncode == 127
    assert alice.sh("ls /usr/bin/greet /usr/bin/yes", "--root").stdout == "/usr/bin/yes\n"
    assert setuid_files(cordon.dir / "state") == ""


def test_apt_installs_on_an_image(cordon, apt, folder):
    image = folder / "image"
    image.mkdir()
    call("tar", "--no-same-owner", "-xf", TOP / "build/debian.tar", "-C", image)
    shutil.rmtree(image / "etc/apt/sources.list.d")
    (image / "etc/apt/sources.list").write_text(f"deb [trusted=yes] http://{registry.HOST}/open/static /\n")
    result = cordon.sh(
        f"apt-get install -qqy greet >&2 && {INSTALLED}", "--root", "--image", image, "--packages", "apt"
    )
    assert result.stdout == "hi\n4755\ngreeter\n", result.stderr


def test_a_large_system_is_resumed_whole(cordon):
    listing = "find /opt -type f | sort | xargs cksum | cksum"
    first = cordon.sh(f"cp -r /in/@mui/material /opt; {listing}", "--root", "--name", "large", "--mount",
                      f"{TOP}/build/projects/dashboard/node_modules:/in")  # fmt: skip
    assert "larger --disk" in cordon("resume", "large", "--disk", "8M", "--", "true").stderr
    second = cordon("resume", "large", "--", "sh", "-c", f"{listing}; test $(find /opt | wc -l) -gt 3000")
    assert (second.stdout, second.stderr, second.returncode) == (first.stdout, "", 0)


def test_mapped_writes_and_holes_are_saved(cordon):
    program = """if True:
        import mmap, os, time
        for name in "ab":
            os.ftruncate(file := os.open("/opt/" + name, os.O_RDWR | os.O_CREAT), 200 << 20)
        mapped = mmap.mmap(file, 4096)
        mapped[:3] = b"old"
        time.sleep(5)
        mapped[:3] = b"new"
    """
    assert cordon.python(program, "--root", "--disk", "256M").stderr == ""
    assert (
        cordon("resume", "last", "--", "sh", "-c", "head -c 3 /opt/b; wc -c < /opt/a").stdout
        == f"new{200 << 20}\n"
    )


def test_a_killed_run_keeps_its_system(cordon):
    run = cordon.live("--root")
    run.sh(
        "mkdir -m 2750 /srv/d; echo kept > /srv/d/f; ln /srv/d/f /srv/hard; chown 7:8 /srv/d/f; touch /tmp/t"
    )
    eventually(
        lambda: any("/srv/hard" in f.read_text() for f in cordon.dir.glob(f"state/**/{run.id}/system/*.json"))
    )
    os.kill(run.launcher_pid, 9)
    run.end()
    eventually(lambda: not cordon.ps())
    shown = cordon(
        "resume",
        run.id,
        "--",
        "sh",
        "-c",
        "stat -c %a /srv/d; stat -c '%a %u:%g %h' /srv/d/f; cat /srv/hard; ls /tmp",
    )
    assert shown.stdout == "2750\n644 7:8 2\nkept\n", shown.stderr
    assert "ended before its last save" in shown.stderr


def test_exec_takes_a_user_who_has_sudo(cordon, screen):
    run = cordon.live("--root")
    script = "id -un; touch /usr/x; sudo id -u; echo piped | sudo -u nobody sh -c 'id -un; cat; exit 3'"
    result = cordon("exec", "--user", "agent", run.id, "--", "sh", "-c", script)
    assert (result.stdout, result.returncode) == ("agent\n0\nnobody\npiped\n", 3), result.stderr
    assert "Permission denied" in result.stderr
    assert 'no user "nemo"' in cordon("exec", "-u", "nemo", run.id, "--", "id").stderr
    screen.enter(f"cordon exec -u 7:8 {run.id} -- sh -c 'echo $(id -u):$(id -g) $(sudo touch /x; ls /x)'")
    screen.shows("^7:8 /x$")
    assert "--root" in cordon("exec", "-u", "root", cordon.live().id, "--", "id").stderr


@pytest.mark.parametrize("flags", [(), ("--in-place",)])
def test_root_inside_is_no_one_outside(cordon, work, flags):
    (work / ".env").write_text("SECRET=1")
    call("chown", "-R", f"{ALICE}:{ALICE}", work)
    alice = cordon.as_user(ALICE)
    run = alice.live("--root", "--workspace", work, *flags)
    assert run.sh("echo new > c; git add c; git commit -qm more; cat .env; id -u") == "0"
    run.sh("chmod 4755 c; chown 10000 c; chown 7 c")
    for attempt in ("mount -t tmpfs x /mnt", "umount /run/cordon/own", "unshare -U true", "cat /proc/1/fd/3",
                    "cat /var/lib/dpkg/triggers/Lock", "cat /etc/shadow", "curl -m 2 203.0.113.10"):  # fmt: skip
        run.sh(attempt)
        assert run.status != 0, attempt
    assert run.sh("find /run/cordon/own /run/cordon/shared /run/cordon/layer -mindepth 1") == ""
    assert all(int(status_of(pid)["Uid"].split()[0]) >= 0x7000_0000 for pid in run.pids())
    run.end()
    if not flags:
        alice("apply", run.id, check=True)
    made = (work / "c").stat()
    assert (made.st_uid, made.st_gid, made.st_mode & stat.S_ISUID) == (ALICE, ALICE, 0)


def test_the_system_is_held_to_the_disk_and_is_not_memory(cordon):
    script = (
        "head -c 400M /dev/zero > /tmp/a && echo fits; head -c 400M /dev/zero > /tmp/b; rm /tmp/b; echo alive"
    )
    result = cordon.sh(script, "--root", "--memory", "256M", "--disk", "600M")
    assert (result.stdout, "No space left" in result.stderr) == ("fits\nalive\n", True), result.stderr


def test_root_meets_the_process_limit(cordon):
    result = cordon.sh("(for i in $(seq 99); do sleep 9 & done); echo alive", "--root", "--pids", 20)
    assert (result.stdout, "Cannot fork" in result.stderr) == ("alive\n", True), result.stderr


@pytest.mark.parametrize("flags", [("--runtime", "crun"), ("--tier", "untrusted")])
def test_root_is_refused_where_it_would_be_unsafe(cordon, flags):
    result = cordon.sh("true", "--root", *flags)
    assert (result.returncode, "--root" in result.stderr) == (125, True)
