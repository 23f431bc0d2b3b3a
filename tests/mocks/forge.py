"""A forge: real `git http-backend`, behind GitHub's rules. All its hosts serve the repositories in $LAB/git."""

import contextlib
import os
import re
import subprocess
import threading
from pathlib import Path

from . import github, lfs
from .lab import LAB
from .web import Request

HOSTS = ["github.com", "github.corp.test", "gitlab.test"]
ROOT = LAB / "git"
GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{field}": "lab" for role in ["AUTHOR", "COMMITTER"] for field in ["NAME", "EMAIL"]
}


def create(name: str, object_format: str = "sha1") -> Path:
    """With three commits on main."""
    path = ROOT / f"{name}.git"
    script = f"""
        git init -q --bare -b main --object-format={object_format} {path}; cd {path}
        for key in http.receivepack uploadpack.allowFilter receive.advertisePushOptions; do git config $key true; done
        for n in 1 2 3; do
          printf 'commit refs/heads/main\\ncommitter lab <lab> 0 +0000\\ndata 1\\n%s\\nM 644 inline file\\ndata 1\\n%s\\n' $n $n
        done | git fast-import --quiet"""
    subprocess.run(["sh", "-ec", script], env=GIT_ENV, check=True)
    return path


def _backend(request: Request, path: str) -> None:
    env = GIT_ENV | {
        "GIT_PROJECT_ROOT": str(ROOT),
        "GIT_HTTP_EXPORT_ALL": "1",
        "PATH_INFO": path,
        "QUERY_STRING": request.query,
        "REQUEST_METHOD": request.command,
        "CONTENT_TYPE": request.headers.get("Content-Type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        "HTTP_GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
    }
    with subprocess.Popen(
        ["git", "http-backend"], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as git:
        assert git.stdout

        def feed() -> None:
            assert git.stdin
            with contextlib.suppress(OSError, ValueError), git.stdin:
                git.stdin.writelines(request.body_pieces())

        feeder = threading.Thread(target=feed)
        feeder.start()
        headers = {}
        while line := git.stdout.readline().decode().strip():
            name, _, headers[name] = line.partition(": ")
        headers.pop("Content-Length", None)
        request.begin(int(headers.pop("Status", "200").split()[0]), headers)
        while piece := git.stdout.read1(1 << 16):  # type: ignore[attr-defined]
            request.chunk(piece)
        feeder.join()
        request.chunk(b"")


def serve(request: Request) -> None:
    if request.route.startswith("/api/v3/"):
        return github.serve(request)
    parts = re.fullmatch(r"/([^/]+/[^/]+?)(\.git)?/(.*)", request.route)
    assert parts
    repository, suffix, action = parts.groups()
    base = f"https://{request.host}/{repository}.git"
    body = request.body() if action.startswith("info/lfs/") else b""
    if repository.startswith("moved/") or (request.host == "gitlab.test" and not suffix):
        return request.reply(
            301, b"", {"Location": f"{base.replace('moved/', 'acme/')}/{action}?{request.query}"}
        )
    if not github.permits(request, repository, writing="receive-pack" in request.path or b'"upload"' in body):
        request.close_connection = True
        return request.reply(401, b"", {"WWW-Authenticate": "Basic", "Connection": "close"})
    if action.startswith("info/lfs/"):
        return lfs.serve(request, f"{base}/info/lfs", action.removeprefix("info/lfs/"), body)
    return _backend(request, f"/{repository}.git/{action}")
