"""A Git LFS server, whose objects lie on another host behind signed links."""

import json
import secrets

from .lab import Json
from .web import Request

STORE = "lfs-store.test"
STORE_SECRET = "RemoteAuth lab-store-secret"
_SIGNATURE = "signature=" + secrets.token_hex(8)

_objects: dict[str, bytes] = {}


def _actions(base: str, operation: str, name: str) -> Json:
    if operation == "download":  # By way of a redirect, as GitLab does it.
        return {"download": {"href": f"{base}/objects/{name}"}}
    upload = {"href": f"https://{STORE}/{name}?{_SIGNATURE}", "header": {"Authorization": STORE_SECRET}}
    return {} if name in _objects else {"upload": upload, "verify": {"href": f"{base}/verify"}}


def serve(request: Request, base: str, action: str, body: bytes) -> None:
    headers = {"Content-Type": "application/vnd.git-lfs+json"}
    if action == "objects/batch":
        batch = json.loads(body)
        objects = [
            one | {"actions": _actions(base, batch["operation"], one["oid"])} for one in batch["objects"]
        ]
        request.reply(200, {"objects": objects}, headers)
    elif action == "verify":
        request.reply(200 if json.loads(body)["oid"] in _objects else 404, {}, headers)
    else:
        request.reply(
            302, b"", {"Location": f"https://{STORE}/{action.removeprefix('objects/')}?{_SIGNATURE}"}
        )


def serve_store(request: Request) -> None:
    body, name = request.body(), request.route[1:]
    if request.query != _SIGNATURE or request.headers.get("Authorization") != (
        STORE_SECRET if body else None
    ):
        return request.reply(403, b"bad signature")
    if body:
        _objects[name] = body
    return request.reply(200, b"" if body else _objects[name])
