"""Works in a workspace from the host, as its user does."""

from harness import call

ALICE = 2001
GIT = "git -c user.name=a -c user.email=a@b -c safe.directory=* -c protocol.file.allow=always"
COMMIT = "git checkout -qb agent; echo new > c; git add .; git commit -qm second"


def sh(script, folder):
    return call("sh", "-efc", script.replace("GIT", GIT), cwd=folder).stdout.strip()
