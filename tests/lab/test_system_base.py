"""A large system in a snapshot is shared by its runs, and looks to them as a copy would."""

import pytest

from harness import call, eventually
from repository import ALICE

# Every kind of change: to files, links and folders, to those of the host's /usr, and with every owner and mode.
FIRST = """mkdir -p /opt/app/sub /opt/gone /srv/db; cd /opt; head -c 9M /dev/urandom > app/big; truncate -s 1G app/hole
echo a > app/a; ln app/a app/hard; ln -s a app/link; echo x > gone/x; touch app/empty; mkfifo app/pipe
echo s > app/setuid; chmod 4755 app/setuid; echo c > app/closed; chmod 0 app/closed; chmod 700 app/sub
echo row > /srv/db/table; ln /srv/db/table /srv/db/same; chown -R 77:78 /srv/db; echo r > /srv/db/roots
rm /usr/bin/yes; rm -r /usr/share/doc/bash; mkdir /usr/share/doc/bash; echo own > /usr/share/doc/bash/own
rm -r /usr/share/doc/sed; echo file > /usr/share/doc/sed; echo more >> /usr/share/doc/grep/copyright
touch -d 2020-01-01 app/a app"""
SECOND = """cd /opt; head -c 9M /dev/urandom > app/big2; rm -r gone; mkdir gone; echo y > gone/y; rm app/link app/setuid
mv app/empty app/sub; chown 5 app/big; rm /usr/share/doc/sed /usr/share/doc/bash/own; echo new > /usr/bin/yes
chown -R 0:0 /srv/db"""
LIST = """cd /; tops='opt srv usr/bin/yes usr/share/doc/bash usr/share/doc/sed usr/share/doc/grep'
find $tops -type d -printf '%p %m %U:%G\\n' -o -printf '%p %y %m %U:%G %s %Ts %l\\n' 2>&1 | sort
find $tops -type f -size -20M 2>/dev/null | sort | xargs cksum; stat -c %Y opt/app/a; test opt/app/a -ef opt/app/hard; echo $?"""


@pytest.fixture
def alice(cordon):
    user = cordon.as_user(ALICE)
    yield user
    for snapshot in user.json("snapshot", "ls"):
        user("snapshot", "rm", snapshot["name"], check=True)
    user("prune", "--older-than", 0, "--force", check=True)
    assert bases(user) == []


def bases(user):
    return list(user.dir.glob("state/projects/*/snapshots/bases/*"))


def make(user, name, script, *flags):
    listed = user.sh(f"set -e; {script}; set +e; {LIST}", *flags, check=True).stdout
    user("snapshot", "last", name, check=True)
    user("rm", "last", check=True)
    return listed


def test_two_generations_look_as_they_were_saved_and_share_their_files(alice):
    first = make(alice, "one", FIRST, "--root")
    (base,) = bases(alice)
    assert call("find", base, "-perm", "/6000", "-o", "!", "-uid", ALICE).stdout == ""
    assert sum(f.stat().st_size for f in alice.dir.glob("state/**/named/one/system/*")) < 1 << 20
    second = make(alice, "two", SECOND, "--from", "one")
    assert (base / "files/opt/app/a").stat().st_nlink == 4
    assert alice.sh(LIST, "--from", "one").stdout == first
    alice("snapshot", "rm", "one", check=True)
    assert alice.sh(LIST, "--from", "two").stdout == second != first


def test_a_run_keeps_its_base_through_a_pause_a_fork_and_the_snapshots_removal(alice):
    first = make(alice, "one", FIRST, "--root")
    alice("run", "-d", "--from", "one", "--name", "dev", check=True)
    alice("snapshot", "rm", "one", check=True)
    alice("pause", "dev", check=True)
    alice("resume", "-d", "dev", check=True)
    alice("fork", "dev", "--name", "copy", check=True)
    changed = alice("exec", "dev", "--", "sh", "-c", f"rm -r /opt/gone; echo b > /opt/app/big; {LIST}").stdout
    assert alice("exec", "copy", "--", "sh", "-c", LIST).stdout == first != changed
    alice("kill", "dev", "copy", check=True)
    assert alice("resume", "dev", "--", "sh", "-c", LIST).stdout == changed
    assert len(bases(alice)) == 1


def test_a_base_is_exported_whole_and_damage_is_found_at_either_end(alice):
    first = make(alice, "one", FIRST.replace("1G", "9M") + "; echo needle > app/n", "--root")
    exported = alice("snapshot", "export", "one", text=False, check=True).stdout
    (base,) = bases(alice)
    (base / "files/opt/app/n").write_text("noodle\n")
    assert b"is damaged" in alice("snapshot", "export", "one", text=False).stderr
    for bad in [exported.replace(b"needle", b"noodle"), exported.replace(b'"/opt/app/n"', b'"/opt/app/m"')]:
        assert b"damaged" in alice("snapshot", "import", "bad", input=bad, text=False).stderr
    assert b"cut short" in alice("snapshot", "import", "bad", input=exported[:-2], text=False).stderr
    opened = exported.replace(b'"mode":%d' % 0o40755, b'"mode":%d' % 0o40777)
    assert b"damaged" in alice("snapshot", "import", "bad", input=opened, text=False).stderr
    assert bases(alice) == [base]
    alice("snapshot", "import", "two", input=exported, text=False, check=True)
    assert alice.sh(LIST, "--from", "two").stdout == first


def test_what_a_killed_snapshot_leaves_goes_with_its_run(alice):
    alice.sh("head -c 300M /dev/urandom > /opt/big", "--root", "--name", "large", check=True)
    saver = alice.spawn("snapshot", "large", "cut")
    eventually(lambda: bases(alice))
    saver.kill()
    saver.wait()
    alice("rm", "large", check=True)
    assert list(alice.dir.glob("state/projects/*/snapshots/*/*")) == []
