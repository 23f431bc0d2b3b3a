"""What works on the host works inside."""

import shutil
from pathlib import Path

import pytest

from harness import TOP, call
from repository import ALICE


def test_etc_has_what_packages_shipped_and_nothing_of_the_hosts(scratch_host):
    edited = Path("/etc/gai.conf")  # The lab has an /etc of its own.
    shipped = edited.read_text()
    edited.write_text(shipped + "# hunter2\n")
    Path("/etc/ours.conf").write_text("hunter2\n")
    try:
        result = scratch_host.sh("ls /etc/host.conf /etc/gai.conf /etc/ours.conf; grep -rs 'hunter2$' /etc")
    finally:
        edited.write_text(shipped)
    assert result.stdout == "/etc/host.conf\n"


@pytest.mark.parametrize(
    ("script", "printed"),
    [
        ("man -w", "/usr/share/man"),
        (
            "cd /usr/lib/postgresql/*/bin; ./initdb /tmp/db >&2; ./pg_ctl -D /tmp/db start >&2;"
            "./psql -Atc 'select 6 * 7' postgres",
            "42",
        ),
    ],
)
def test_programs_find_their_files_in_etc_and_run(cordon, script, printed):
    result = cordon.sh(script)
    assert printed in result.stdout, result.stderr


def test_a_mount_may_take_the_place_of_a_services_folder(cordon, folder):
    (folder / "f").write_text("mine")
    flags = "--mount", f"{folder}:/run/postgresql", "--mount", f"{folder}:/var/run/x"
    assert cordon.sh("cat /run/postgresql/f /var/run/x/f; ls /tmp", *flags).stdout == "minemine"


def node_project(project):
    shutil.copytree(TOP / "build/projects/minimist/node_modules/minimist", project, dirs_exist_ok=True)
    shutil.copytree(TOP / "build/projects/minimist/node_modules", project / "node_modules", symlinks=True)
    return "true", "index.js", "node node_modules/.bin/tape 'test/*.js' | tail -n 5"


def python_project(project):
    shutil.copytree("/usr/lib/python3/dist-packages/jsonschema", project / "jsonschema")
    build = "/usr/bin/python3 -m venv --without-pip --system-site-packages .venv"
    test = ".venv/bin/python -m unittest jsonschema.tests.test_validators 2>&1 | sed 's/ in .*s$//'"
    return build, "jsonschema/validators.py", test


def cmake_project(project):
    shutil.copytree("/usr/src/googletest", project, dirs_exist_ok=True)
    build = (
        "cmake -B out -G Ninja -DBUILD_GMOCK=OFF -Dgtest_build_samples=ON && ninja -C out sample1_unittest"
    )
    test = "ninja -C out sample1_unittest >&2 && out/googletest/sample1_unittest | tail -n 1"
    return build, "googletest/samples/sample1.cc", test


@pytest.mark.parametrize("make", [node_project, python_project, cmake_project])
def test_a_project_built_outside_passes_its_tests_inside_and_outside_again(home, make):
    build, source, test = make(home.project)
    (home.project / ".gitignore").write_text("node_modules\n.venv\nout\n__pycache__\n")
    call("chown", "-R", f"{ALICE}:{ALICE}", home.project)
    home.sh(f"git add .; git -c commit.gpgsign=false commit -qm project; {build}")
    passed = home.sh(test)
    assert any(word in passed for word in ("# ok", "\nOK", "PASSED"))

    edited = (home.project / source).read_text() + "\n"
    inside = home("run", "--bring", "--workspace", ".", "--", "sh", "-ec", f"echo >> {source}; {test}")
    assert inside.stdout.strip() == passed, inside.stderr
    home("apply", check=True)
    assert ((home.project / source).read_text(), home.sh(test)) == (edited, passed)
