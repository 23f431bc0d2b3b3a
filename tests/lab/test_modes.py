"""Nothing that a sandbox does leaves a privileged file on the host."""

import os
import shlex
import stat

import pytest

from harness import call

# Makes files in every way that takes a mode, each named after its way. The numbers are x86-64's.
MAKE_FILES = """
import contextlib, ctypes, os, shutil, socket, stat, struct, sys
libc, HERE, CREATE = ctypes.CDLL(None), -100, os.O_CREAT | os.O_WRONLY
def syscall(*words):
    libc.syscall(*[ctypes.c_long(word) if isinstance(word, int) else word for word in words])
def new(name):
    os.close(os.open(name, CREATE, 0o755))
    return name
def unnamed(name, mode):
    file = os.open(".", os.O_TMPFILE | os.O_WRONLY, mode)
    syscall(265, HERE, b"/proc/self/fd/%d" % file, HERE, name, 0x400)
def bound(name, mode):
    socket.socket(socket.AF_UNIX).bind(name)
    os.chmod(name, mode)
def linked(name, mode):
    os.symlink(new(name), b"link-" + name)
    os.chmod(b"link-" + name, mode)
def moved(name, mode):
    os.chmod(new(b"/dev/shm/cordon-test-" + name), mode)
    shutil.move("/dev/shm/cordon-test-" + name.decode(), name.decode())
WAYS = {
    "chmod": lambda name, mode: syscall(90, new(name), mode),
    "fchmod": lambda name, mode: syscall(91, os.open(new(name), os.O_RDONLY), mode),
    "fchmodat": lambda name, mode: syscall(268, HERE, new(name), mode),
    "fchmodat2": lambda name, mode: syscall(452, HERE, new(name), mode, 0),
    "creat": lambda name, mode: syscall(85, name, mode),
    "open": lambda name, mode: syscall(2, name, CREATE, mode),
    "openat": lambda name, mode: syscall(257, HERE, name, CREATE, mode),
    "openat2": lambda name, mode: syscall(437, HERE, name, struct.pack("3Q", CREATE, mode, 0), 24),
    "mknod": lambda name, mode: syscall(133, name, stat.S_IFREG | mode, 0),
    "mknodat": lambda name, mode: syscall(259, HERE, name, stat.S_IFREG | mode, 0),
    "fifo": lambda name, mode: os.mkfifo(name, mode),
    "tmpfile": unnamed, "socket": bound, "symlink": linked, "move": moved,
}
for way, make in WAYS.items():
    for mode in 0o4755, 0o2755, 0o6755:
        with contextlib.suppress(OSError):
            make(b"%s-%o" % (way.encode(), mode), mode)
ATTRIBUTES = {
    "security.capability": struct.pack("<5I", 0x02000000, 1 << 13, 0, 0, 0),
    "system.posix_acl_access": struct.pack("<I" + "HHi" * 4, 2, 1, 7, -1, 4, 5, -1, 16, 5, -1, 32, 5, -1),
    "trusted.overlay.opaque": b"y",
    "user.overlay.opaque": b"y",
}
for name, value in ATTRIBUTES.items():
    for target, follow in (new(name), True), (name, False), (os.open(name, os.O_RDWR), True):
        with contextlib.suppress(OSError):
            os.setxattr(target, name, value, follow_symlinks=follow)
print(*WAYS, *ATTRIBUTES)
"""


def privileged(folder, bits=stat.S_ISUID | stat.S_ISGID):
    """The ways that made a file with one of the bits, or with an extended attribute."""
    return {
        path.name.split("-")[0]
        for path in folder.iterdir()
        if path.lstat().st_mode & bits or os.listxattr(path, follow_symlinks=False)
    }


def test_control_each_way_works_outside(folder):
    ways = set(call("python3", "-c", MAKE_FILES, cwd=folder).stdout.split())
    assert ways - {"fchmodat2"} <= privileged(folder)  # That call came with Linux 6.6.


@pytest.mark.parametrize("runtime", ["gvisor", "crun"])
@pytest.mark.parametrize("folder_mode", [0o755, 0o2775], ids=["plain", "setgid"])
def test_no_way_makes_a_privileged_file(cordon, folder, runtime, folder_mode):
    folder.chmod(folder_mode)
    (folder / "make.py").write_text(MAKE_FILES)
    run = cordon.live("--runtime", runtime, "--workspace", folder, "--in-place")
    assert run.sh("python3 make.py").endswith("user.overlay.opaque")
    # A setgid workspace allows chmod g+s until the run ends.
    assert privileged(folder, stat.S_ISUID | (stat.S_ISGID & ~folder_mode)) == set()
    assert "Operation not permitted" in run.sh("touch /tmp/f; chmod u+s /tmp/f")
    run.end()
    assert privileged(folder) <= (
        {"socket"} if folder_mode & stat.S_ISGID else set()
    )  # It cannot be executed.


REWRITE = """
import os
for way, change in {
    "write": lambda file: os.write(file, b"new"),
    "truncate": lambda file: os.ftruncate(file, 1),
    "allocate": lambda file: os.posix_fallocate(file, 0, 99),
}.items():
    change(os.open(way, os.O_RDWR))
"""


@pytest.mark.parametrize("runtime", ["gvisor", "crun"])
def test_writing_to_a_privileged_file_takes_its_privilege(cordon, folder, runtime):
    run = cordon.live("--runtime", runtime, "--workspace", folder, "--in-place")
    for way in ["write", "truncate", "allocate"]:  # Those that are there at the start are read-only.
        (folder / way).write_text("old")
        (folder / way).chmod(0o6755)
    assert (run.sh(f"python3 -c {shlex.quote(REWRITE)}"), privileged(folder)) == ("", set())


@pytest.mark.parametrize("mode", [0o4755, 0o2755])
def test_a_set_id_file_that_is_already_there_cannot_be_rewritten(cordon, folder, mode):
    for name, its_mode in [("plain", 0o755), ("set-id", mode)]:
        (folder / name).write_text("old")
        (folder / name).chmod(its_mode)
    program = """
import mmap
for name in ["plain", "set-id"]:
    with open(name, "r+b") as file:
        mmap.mmap(file.fileno(), 3).write(b"new")
"""
    cordon.python(program, "--workspace", folder, "--in-place")
    assert [(folder / name).read_text() for name in ["plain", "set-id"]] == ["new", "old"]
