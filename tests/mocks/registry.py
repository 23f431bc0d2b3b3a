"""A package registry, which wants a token. It speaks npm, pip and Go itself, and serves the rest from $LAB/static."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import zipfile

from .lab import LAB
from .web import Request

HOST = "packages.corp.test"
TOKEN = "lab-registry-token"
STATIC = LAB / "static"
BUCKET = "bucket.example.org"
WHEEL = "greet-1.0-py3-none-any.whl"


def _tarball() -> bytes:
    files = {
        "package.json": json.dumps({"name": "@acme/greet", "version": "1.0.0", "bin": {"greet": "index.js"}}),
        "index.js": "#!/usr/bin/env node\nconsole.log('hi')",
    }
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def _wheel() -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("greet.py", "print('hi')")
        archive.writestr("greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        archive.writestr("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("greet-1.0.dist-info/RECORD", "")
    return packed.getvalue()


def serve(request: Request) -> None:
    request.body()
    logins = [f"Bearer {TOKEN}", "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()]
    is_open = request.route.startswith("/open/") or request.host != HOST
    if not is_open and request.headers.get("Authorization") not in logins:
        return request.reply(401, b"", {"WWW-Authenticate": 'Basic realm="lab"'})
    if request.route.startswith(("/static/", "/open/static/")):
        file = STATIC / request.route.partition("/static/")[2]
        return request.reply(200, file.read_bytes()) if file.is_file() else request.reply(404, b"")
    if request.route.endswith(".zip"):
        return request.reply(302, b"", {"Location": f"https://{BUCKET}/module?signature=1"})
    if request.route.endswith(".tgz"):
        return request.reply(200, _tarball())
    if request.route.endswith(WHEEL):
        return request.reply(200, _wheel())
    if request.route.endswith("/simple/greet/"):
        return request.reply(200, f'<a href="{WHEEL}">{WHEEL}</a>'.encode(), {"Content-Type": "text/html"})
    if "/simple/" in request.route:
        return request.reply(404, b"")
    if request.route.endswith("/@v/list"):
        return request.reply(200, b"v1.0.0\n")
    if request.route.endswith(".info"):
        return request.reply(200, {"Version": "v1.0.0"})
    if request.route.endswith(".mod"):
        return request.reply(200, b"module acme.test/greet\n")
    tarball = f"https://{request.host}/{request.route.split('/')[1]}/@acme/greet/-/greet-1.0.0.tgz"
    dist = {"tarball": tarball, "shasum": hashlib.sha1(_tarball()).hexdigest()}
    version = {"name": "@acme/greet", "version": "1.0.0", "dist": dist, "bin": {"greet": "index.js"}}
    return request.reply(
        200,
        {
            "name": "@acme/greet",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": version},
            "time": {"1.0.0": "2020-01-01T00:00:00Z"},
        },
    )
