"""Works in a workspace from the host, as its user does."""

import os
import stat

from harness import call

ALICE = 2001
GIT = "git -c user.name=a -c user.email=a@b -c safe.directory=* -c protocol.file.allow=always"
COMMIT = "git checkout -qb agent; echo new > c; git add .; git commit -qm second"


def sh(script, folder):
    return call("sh", "-efc", script.replace("GIT", GIT), cwd=folder).stdout.strip()


def tree(top):
    """Everything that `apply` must carry."""

    def describe(path):
        mode = path.lstat().st_mode
        return (
            (os.readlink(path),)
            if stat.S_ISLNK(mode)
            else (mode, None if stat.S_ISDIR(mode) else path.read_bytes())
        )

    paths = [top / folder / name for folder, *groups in os.walk(top) for names in groups for name in names]
    return {str(path.relative_to(top)): describe(path) for path in paths}
