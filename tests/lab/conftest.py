import os
import secrets
import shutil
import textwrap

import pytest

if "LAB" not in os.environ:
    pytest.exit("these tests run in the lab: sudo tools/test")

pytest.register_assert_rewrite("harness", "model")

from harness import LAB, Cordon, Ledger, call, eventually  # noqa: E402
from home import Home  # noqa: E402
from repository import sh  # noqa: E402
from screen import Screen  # noqa: E402
from served import Server  # noqa: E402


@pytest.fixture
def cordon():
    """Root, on the lab's host."""
    cli = Cordon()
    cli("up", check=True)
    cli.await_warm(min(int(os.environ["LAB_WARM"]), 1))
    yield cli
    cli.stop_all()
    for run in cli.ps():
        cli("kill", run["id"])
    eventually(lambda: not cli.ps())


@pytest.fixture
def scratch_host(folder):
    """Root, on a host of the test's own, whose routes, rules and daemons it may break."""
    name = "scratch-" + secrets.token_hex(3)
    call("ip", "netns", "add", name)
    call("ip", "-n", name, "link", "set", "lo", "up")
    cli = Cordon(["nsenter", f"--net=/run/netns/{name}"], os.environ | {"CORDON_DIR": str(folder / "cordon")})
    cli.dir.mkdir()
    cli.configure("")
    yield cli
    cli.stop_all()
    cli("down", check=True)
    call("umount", cli.dir / "bpf", check=False)
    call("ip", "netns", "delete", name)


@pytest.fixture
def folder():
    """An empty folder that every user can reach."""
    path = LAB / ("test-" + secrets.token_hex(3))
    path.mkdir()
    yield path
    shutil.rmtree(path)


@pytest.fixture
def work(folder):
    """A repository with one commit."""
    sh(
        "mkdir -p w/src; cd w; echo one > a; echo two > src/b; GIT init -qb main; GIT add .; GIT commit -qm first",
        folder,
    )
    return folder / "w"


@pytest.fixture
def screen(cordon, folder):
    screen = Screen(folder / "tmux").open()
    yield screen
    screen.close()


@pytest.fixture
def home(cordon, folder):
    """An ordinary user, with settings, logins, toolchains and a project."""
    home = Home(cordon, folder)
    yield home
    home.screen.close()
    for run in home.user.ps():
        home("kill", run["id"])
    home("prune", "--older-than", 0, "--force", "--caches", check=True)


@pytest.fixture
def server(cordon, folder):
    server = Server(cordon, folder).start()
    yield server
    server.kill()


@pytest.fixture
def ledger():
    yield Ledger()
    for name in ["script.json", "behaviour.json"]:
        (LAB / name).unlink(missing_ok=True)


@pytest.fixture
def policy(folder):
    """Writes a policy file, and gives the flags that use it."""

    def write(text):
        path = folder / f"policy-{secrets.token_hex(2)}.toml"
        path.write_text(textwrap.dedent(text))
        return "--policy", path

    return write


@pytest.fixture
def resolve():
    """Sets what the lab's resolver says of a name."""
    yield lambda name, address: (LAB / f"address-of-{name}").write_text(address)
    for path in LAB.glob("address-of-*"):
        path.unlink()
