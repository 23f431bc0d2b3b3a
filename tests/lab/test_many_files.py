"""A sandbox works on any number of files, whatever the host's limit on descriptors."""

import pytest

from harness import TOP, WITH_CLIENTS, proc, set_script

PROJECT = TOP / "build/projects/dashboard"


@pytest.fixture(params=[1024, 4096])
def limited(scratch_host, request):
    """A run on a host whose daemons have this hard limit, and cannot raise it."""
    limit = ["prlimit", f"--nofile={request.param}", "setpriv", "--bounding-set=-sys_resource"]
    scratch_host.host(*limit, "cordon", "up")
    run = scratch_host.live()
    run.limit = request.param
    assert f"Max open files {run.limit} {run.limit}" in " ".join(
        proc(run.pid_of("runsc-sandbox"), "limits").split()
    )
    return run


def test_more_files_than_descriptors(limited):
    script = f"""set -e; mkdir a; (cd a; for n in $(seq {limited.limit}); do echo $n > $n; done)
    cp -r a b; grep -r . a b | wc -l; rm -r a b; ls"""
    assert limited.sh(script) == str(2 * limited.limit)


def test_deep_folders_with_one_file_in_each(limited):
    chain = "/d" * 24
    script = f"""set -e; seq -f 'a/%g{chain}' 100 | xargs mkdir -p; for n in $(seq 100); do echo $n > a/$n{chain}/f; done
    cp -r a b; grep -r . a b | wc -l; rm -r a b; ls"""
    assert limited.sh(script) == "200"


# Holds as many files as it can.
HOLD = """
import ctypes, errno, itertools, os, sys
libc = ctypes.CDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_long
def hold(name):
    file = os.open(name, os.O_CREAT | os.O_RDWR)
    if sys.argv[1] == "map":
        result = libc.mmap(None, 4096, 1, 1, file, 0)
    else:
        result = libc.inotify_add_watch(watches, name.encode(), 2)
    os.close(file)
    assert result >= 0, ctypes.get_errno()
watches = libc.inotify_init()
try:
    for count in itertools.count():
        hold(str(count))
except OSError as error:
    print(errno.errorcode[error.errno], count)
"""


@pytest.mark.parametrize("way", ["map", "watch"])
def test_files_in_use_may_take_most_of_the_limit_and_the_sandbox_recovers(limited, way):
    error, count = limited.sh(f"python3 -c '{HOLD}' {way}").split()
    assert (error, int(count) > limited.limit / 3) == ("EMFILE", True)
    assert limited.sh("cat * && rm * && echo recovered") == "recovered"


def survey(cordon, ledger, *commands):
    """Claude Code runs these in the project, and reads and writes a file. Returns the conversation."""
    set_script(
        *(("Bash", {"command": command, "timeout": 600_000}) for command in commands),
        ("Read", {"file_path": "/work/package.json"}),
        ("Write", {"file_path": "/work/notes.md", "content": "done\n"}),
    )
    flags = ["--agent", "claude", "--workspace", PROJECT]
    result = cordon("run", *flags, "--", "claude", "-p", "survey the icons", env=WITH_CLIENTS, timeout=600)

    assert (result.returncode, result.stdout.strip()) == (0, "Hello from the mock provider.")
    conversation = str(max((entry["body"]["messages"] for entry in ledger.entries("llm")), key=len))
    assert "@mui/icons-material" in conversation
    assert "+done" in cordon("diff", "last").stdout
    return conversation


def count_modules():
    """All the files, and those that have the word."""
    files = [
        path for path in (PROJECT / "node_modules").rglob("*") if path.is_file() and not path.is_symlink()
    ]
    assert len(files) > 30_000
    return len(files), sum(b"createSvgIcon" in path.read_bytes() for path in files)


def test_claude_code_searches_a_real_node_project(cordon, ledger):
    search = "echo matched $(command grep -rl createSvgIcon node_modules | wc -l)"
    assert f"matched {count_modules()[1]}" in survey(cordon, ledger, search)
