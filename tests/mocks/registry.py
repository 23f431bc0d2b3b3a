"""A package registry for npm and pip, which wants a token."""

import base64
import io
import json
import tarfile
import zipfile

from .web import Request

HOST = "packages.corp.test"
TOKEN = "lab-registry-token"
WHEEL = "greet-1.0-py3-none-any.whl"


def _tarball() -> bytes:
    files = {
        "package.json": json.dumps({"name": "@acme/greet", "version": "1.0.0"}),
        "index.js": "console.log('hi')",
    }
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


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
    if not request.route.startswith("/open/") and request.headers.get("Authorization") not in logins:
        return request.reply(401, b"")
    if request.route.endswith(".tgz"):
        return request.reply(200, _tarball())
    if request.route.endswith(WHEEL):
        return request.reply(200, _wheel())
    if request.route.endswith("/simple/greet/"):
        return request.reply(200, f'<a href="{WHEEL}">{WHEEL}</a>'.encode(), {"Content-Type": "text/html"})
    if request.route.endswith("/@v/list"):
        return request.reply(200, b"v1.0.0\n")
    if request.route.endswith(".info"):
        return request.reply(200, {"Version": "v1.0.0"})
    if request.route.endswith(".mod"):
        return request.reply(200, b"module acme.test/greet\n")
    tarball = f"https://{HOST}/{request.route.split('/')[1]}/greet-1.0.0.tgz"
    version = {"name": "@acme/greet", "version": "1.0.0", "dist": {"tarball": tarball}}
    return request.reply(
        200, {"name": "@acme/greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    )
