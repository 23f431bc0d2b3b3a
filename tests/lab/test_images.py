"""Images, tiers and runtimes."""

import io
import json
import os
import subprocess
import tarfile

import pytest

from harness import LAB, NPM, PEERS, call, eventually, show_npm
from images import DEBIAN, debian_with, release, slim_debian, write_layout
from mocks.certificates import KEYS, server_context
from mocks.lab import INTERNET

IDENTIFY = (
    "echo $FROM_IMAGE $(id -un); ls /usr/bin/cc /usr/bin/dpkg 2>/dev/null; touch /usr/x /x 2>/dev/null; pwd"
)
IDENTIFIED = "yes agent\n/usr/bin/dpkg\n/work\n"


@pytest.fixture(scope="session")
def layout(tmp_path_factory):
    return write_layout(tmp_path_factory.mktemp("image") / "layout", slim_debian())


@pytest.fixture
def alice(cordon, folder):
    os.chown(folder, 2001, 2001)
    user = cordon.as_user(2001)
    user.env |= {"HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache"), "XDG_RUNTIME_DIR": str(folder)}
    return user


def test_an_archive_is_unpacked_once_and_cached_by_digest(cordon, alice, folder):
    layout = write_layout(folder / "layout", DEBIAN.read_bytes())
    for transport in ["oci-archive", "docker-archive"]:
        call("skopeo", "copy", f"oci:{layout}", f"{transport}:{folder}/{transport}.tar")
    first, second = (alice.sh(IDENTIFY, "--image", folder / "oci-archive.tar") for _ in range(2))
    assert (first.stdout, "unpacking" in first.stderr, second.stdout, second.stderr) == (
        IDENTIFIED,
        True,
        IDENTIFIED,
        "",
    )
    assert alice("run", "--image", folder / "docker-archive.tar", check=True).stdout == "its own command\n"
    assert cordon.json("image", "ls") == []

    run = alice.live("--image", folder / "oci-archive.tar", "--mount", f"{folder}/oci-archive.tar:/opt/one")
    assert run.sh("test -s /opt/one && echo mounted") == "mounted"
    assert "a live run uses" in alice("image", "rm", folder / "oci-archive.tar").stderr
    run.end()
    for image in alice.json("image", "ls"):
        alice("image", "rm", image["digest"], check=True)
    assert list((folder / "cache/cordon/images-1").iterdir()) == []


@pytest.fixture(scope="session")
def registry(layout):
    """Gives the reference of an image in it."""
    folder = layout.parent
    server_context(host := "images.example.org")
    tls = {"certificate": f"{KEYS}/{host}.pem", "key": f"{KEYS}/{host}.key"}
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": f"{INTERNET}:5000", "tls": tls},
    }
    (folder / "registry.yml").write_text(json.dumps(config))
    command = ["ip", "netns", "exec", "internet", "docker-registry", "serve", folder / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            reference = f"{host}:5000/debian:lab"
            eventually(
                lambda: call(
                    "skopeo", "copy", f"oci:{layout}", f"docker://{reference}", check=False
                ).returncode
                == 0
            )
            yield reference
        finally:
            server.kill()


def test_an_image_from_a_real_registry(alice, registry, folder):
    (closed := folder / "closed").mkdir(mode=0o700)
    alice("image", "pull", registry, check=True, cwd=closed)
    assert "could not read the image" in alice.sh("true", "--image", f"{registry}-nope").stderr
    assert alice.sh(IDENTIFY, "--image", registry).stdout == IDENTIFIED


def test_what_goes_on_from_a_run_keeps_its_image_when_that_is_updated(alice, folder):
    release(alice, folder / "layout", "first")
    image = "--image", folder / "layout"
    [first] = alice.json("image", "ls")
    alice.sh("true", *image, "--root", "--name", "ended", check=True)
    alice("snapshot", "ended", "system", check=True)
    for name in ["live", "paused"]:
        alice("run", "-d", "--name", name, *image, check=True)
    alice("snapshot", "live", "memory", check=True)
    alice("pause", "paused", check=True)

    release(alice, folder / "layout", "second")
    assert alice.sh("cat /edition", *image).stdout == "second"
    for start in [("resume", "ended"), ("run", "--from", "system"), ("run", "--from", "memory")]:
        result = alice(*start, "--", "cat", "/edition")
        assert (result.stdout, "keeps the image that it had" in result.stderr) == ("first", True), start
    for start in [("resume", "-d", "paused"), ("fork", "live"), ("fork", "live", "--files")]:
        run = alice(*start, check=True).stdout.strip()
        assert alice("exec", run, "--", "cat", "/edition").stdout == "first", start
        alice("kill", run, check=True)

    alice("kill", "live", check=True)
    alice(
        "snapshot",
        "import",
        "copy",
        input=alice("snapshot", "export", "system", text=False).stdout,
        text=False,
        check=True,
    )
    assert alice.sh("cat /edition", "--from", "copy", *image).stdout == "second"
    eventually(lambda: alice("image", "rm", first["digest"]).returncode == 0)
    result = alice.sh("cat /edition", "--from", "system")
    assert (result.stdout, "and now gets" in result.stderr) == ("second", True)


def test_a_plain_folder_whose_links_lead_to_the_host(cordon, folder):
    (root := folder / "root").mkdir()
    (outside := folder / "outside").mkdir()
    call("tar", "-xf", DEBIAN, "-C", root)
    for name in ["etc", "run", "home", "var", "work"]:
        call("rm", "-rf", root / name)
        (root / name).symlink_to(outside)
    assert cordon.sh(IDENTIFY, "--image", root, "--env", "FROM_IMAGE=yes").stdout == IDENTIFIED
    assert list(outside.iterdir()) == []


def test_a_hostile_layer_writes_nothing_outside_its_folder(cordon, folder):
    (outside := folder / "outside").mkdir()
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(outside)
        for entry in [link, *map(tarfile.TarInfo, ["link/a", f"{'../' * 20}{outside}/b", f"{outside}/c"])]:
            archive.addfile(entry)
    cordon(
        "image",
        "pull",
        write_layout(folder / "layout", layer.getvalue()),
        env={"XDG_CACHE_HOME": folder},
        check=True,
    )
    assert list(outside.iterdir()) == []


@pytest.fixture(scope="session")
def sif():
    """Debian, as the real Apptainer builds it."""
    (top := LAB / "sif").mkdir()
    (top / "root").mkdir()
    call("tar", "-xf", DEBIAN, "-C", top / "root")
    (top / "recipe").write_text(
        f"Bootstrap: localimage\nFrom: {top}/root\n%environment\nexport FROM_IMAGE=yes GIVEN=image\n"
        "export PATH=$PATH:/opt/tools\n%runscript\necho its own command\n"
    )
    build = ["apptainer", "build", "--mksquashfs-args", "-comp lz4", top / "debian.sif", top / "recipe"]
    call(*build, env=os.environ | {"PATH": f"{PEERS}/bin:{os.environ['PATH']}", "APPTAINER_TMPDIR": str(top)})
    return top / "debian.sif"


def test_a_sif_runs_with_its_variables_and_its_runscript(alice, sif):
    first = alice.sh(IDENTIFY, "--image", sif)
    assert (first.stdout, "unpacking" in first.stderr, first.stderr.count("\n")) == (IDENTIFIED, True, 1)
    second = alice("run", "--image", sif)
    assert (second.stdout, second.stderr) == ("its own command\n", "")
    run = alice.live("--image", sif, "--env", "GIVEN=it's mine")
    inside = alice("exec", run.id, "--", "sh", "-c", "echo $FROM_IMAGE $GIVEN ${PATH##*:}", check=True)
    assert inside.stdout == "yes it's mine /opt/tools\n"


def test_root_unpacks_a_sif_without_its_privilege(cordon, sif, folder):
    cordon("image", "pull", sif, env={"XDG_CACHE_HOME": folder}, check=True)
    privileged = ["(", "-perm", "/6000", "-type", "f", "-o", "-type", "c", "-o", "!", "-uid", "0", ")"]
    assert "usr/bin/su" in call("find", sif.parent / "root", *privileged).stdout
    assert (call("find", folder, *privileged).stdout, len(list(folder.glob("*/*/*/rootfs/usr/bin/su")))) == (
        "",
        1,
    )


@pytest.mark.parametrize("kept", [200, 5000, 1 << 20])
def test_a_sif_that_is_cut_short_is_refused(alice, sif, folder, kept):
    (folder / "part.sif").write_bytes(sif.read_bytes()[:kept])
    result = alice.sh("true", "--image", "part.sif", cwd=folder)
    assert (result.returncode, "cut short" in result.stderr, alice.json("image", "ls")) == (125, True, [])


DEV_CONTAINER = """\ufeff// With a comment, a byte order mark and trailing commas, as editors save it.\r
{
  "image": "%s",
  "containerEnv": {"FIRST": "${containerEnv:FROM_IMAGE}", "TAKEN": "${localEnv:HOST_SECRET:absent}"},
  "remoteEnv": {"PATH": "${containerEnv:PATH}:${containerWorkspaceFolder}/bin", "SECOND": "${containerEnv:FIRST}!",},
  "initializeCommand": "touch on-the-host",
  "onCreateCommand": ["sh", "-c", "echo $0 > log", "it's; created"],
  "postCreateCommand": {"one": "echo $SECOND $(id -un) >> log; cat; echo noise"},
  "postStartCommand": "echo started >> log; test -z \\"$FAILS\\"",
}"""


def test_a_dev_container_gives_its_image_and_variables_and_is_set_up_inside(alice, registry, folder):
    (work := folder / "project").mkdir()
    (work / ".devcontainer.json").write_text(DEV_CONTAINER % registry)
    call("chown", "-R", "2001:2001", work)
    flags = "--image", ".devcontainer.json", "--workspace", ".", "--keep-home"
    script = "cat log -; echo $TAKEN ${PATH##*:}"
    first = alice.sh(script, *flags, cwd=work, env={"HOST_SECRET": "canary"}, input="typed\n", check=True)
    assert first.stdout == f"it's; created\nyes! agent\nstarted\ntyped\nabsent {work}/bin\n"
    assert ("leaving out initializeCommand" in first.stderr, os.listdir(work)) == (
        True,
        [".devcontainer.json"],
    )
    assert (
        alice("resume", "--", "cat", "log", cwd=work).stdout
        == "it's; created\nyes! agent\nstarted\nstarted\n"
    )
    failed = alice.sh("echo ran", *flags, "--env", "FAILS=1", cwd=work)
    assert (failed.returncode, failed.stdout) == (125, "")
    assert "postStartCommand of devcontainer.json ended with status 1" in failed.stderr


def test_a_dev_containers_image_opens_only_its_distributions_mirrors(alice, registry, folder):
    hosts = {"example.debian.org", "authors.example.org"}
    sources = "".join(f"deb http://{host}/debian stable main\n" for host in hosts)
    layout = write_layout(folder / "layout", debian_with("etc/apt/sources.list", sources))
    call("skopeo", "copy", f"oci:{layout}", f"docker://{registry}-sources")
    (folder / "devcontainer.json").write_text(json.dumps({"image": f"{registry}-sources"}))

    def opened_by(image):
        alice.sh("true", "--image", image, "--packages", "apt", check=True)
        return {host for host in hosts if host in json.dumps(alice.record()[0]["policy"]["allow"])}

    assert opened_by(f"{registry}-sources") == hosts
    assert opened_by(folder / "devcontainer.json") == {"example.debian.org"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"image": "/"}', "must be a registry's reference"),
        ('{"image": "../.."}', "must be a registry's reference"),
        ('{"build": {"dockerfile": "Dockerfile"}}', "Cordon builds none"),
        ('{"image": "a", "postCreateCommand": 3}', "postCreateCommand in devcontainer.json must be"),
        ('{"image": "a", "containerEnv": {"A=B": "c"}}', "variables' names and strings"),
        ('{\n"image": "a" "name": "b"}', "line 2: this is not JSON"),
    ],
)
def test_a_dev_container_that_cannot_be_obeyed_is_refused(cordon, folder, text, complaint):
    (folder / "devcontainer.json").write_text(text)
    result = cordon.sh("true", "--image", folder)
    assert (result.returncode, complaint in result.stderr) == (125, True)


def test_the_untrusted_tier(cordon, folder):
    limits = cordon.sh("nproc; grep MemTotal /proc/meminfo; bash -c 'ulimit -u'", "--tier", "untrusted")
    assert limits.stdout.split()[::2] == ["1", "524288", "64"]
    flood = cordon.sh("yes", "--tier", "Untrusted")
    assert (flood.returncode, len(flood.stdout), "raise it with --output" in flood.stderr) == (
        137,
        1 << 20,
        True,
    )
    assert 'timeout = "30s"' in cordon("policy", "explain", "--tier", "untrusted").stdout
    for reach in [["--workspace", folder], ["--allow", "example.org"]]:
        assert "has no network and no workspace" in cordon.sh("true", "--tier", "untrusted", *reach).stderr


def test_the_trusted_tier_reaches_any_public_host(cordon, resolve):
    resolve("inner.example.org", "10.9.0.10")
    result = cordon.sh("curl -s https://any.example.org https://inner.example.org", "--tier", "trusted")
    assert (result.stdout, "is private" in result.stderr) == ("hello from any.example.org\n", True)


def test_a_runtime_that_is_not_listed_is_refused_and_never_fallen_back_to(scratch_host):
    (scratch_host.dir / "config.toml").write_text("warm = 0")
    result = scratch_host.sh("echo started", "--runtime", "crun")
    assert (result.returncode, result.stdout, "this host offers the runtimes gvisor" in result.stderr) == (
        125,
        "",
        True,
    )


@pytest.mark.parametrize("runtime", ["gvisor", "crun"])
def test_a_c_project_and_a_node_project_build_and_pass_their_tests(cordon, folder, runtime):
    files = {
        "Makefile": "test: sum\n\t./sum\nsum: main.o sum.o\n\t$(CC) -o $@ $^",
        "sum.c": "int sum(int a, int b) { return a + b; }",
        "main.c": '#include <stdio.h>\nint sum(int, int);\nint main() { return printf("%d\\n", sum(2, 3)) != 2; }',
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "a.test.js": "require('node:test')('it', () => require('@acme/greet'))",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    script = f"make -sj2 && {NPM} install --no-audit --registry https://packages.corp.test/open @acme/greet && {NPM} test"
    flags = "--workspace", folder, "--runtime", runtime, "--allow", "packages.corp.test", *show_npm()
    result = cordon.sh(script, *flags, check=True)
    assert (result.stdout[:2], "pass 1" in result.stdout) == ("5\n", True)


def test_crun_has_a_seccomp_allowlist_and_landlock(cordon, folder):
    run = cordon.live("--runtime", "crun", "--workspace", folder, "--in-place")
    assert run.sh("grep -E 'Seccomp:|NoNewPrivs|CapBnd' /proc/self/status").split()[1::2] == [
        "0" * 16,
        "1",
        "2",
    ]
    for number in [321, 425, 298, 250]:  # bpf, io_uring_setup, perf_event_open and keyctl.
        program = f"import ctypes as c; c.CDLL(None, use_errno=True).syscall({number}, 0, 0, 0); print(c.get_errno())"
        assert run.sh(f"python3 -c '{program}'") == "38"
    assert "Permission denied" in run.sh("echo name > /proc/self/comm")  # Which only Landlock forbids.
    run.sh("touch f; chmod 4755 f")
    assert (run.status, (folder / "f").stat().st_mode) == (1, 0o100644)
