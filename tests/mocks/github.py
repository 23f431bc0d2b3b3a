"""GitHub's API for Apps and for pull requests, and its rules for who may use a repository.

A test steers it with $LAB/github.json: {"lifetime": SECONDS} for new tokens, or {"status": 503}.
"""

import base64
import json
import re
import secrets
import subprocess
import tempfile
import time
from dataclasses import dataclass

from .lab import LAB, Json, record
from .web import Request

PERSONAL_TOKEN = "ghp_lab" + secrets.token_hex(16)
APP = "1234"
APP_PUBLIC_KEY = LAB / "app.pub"  # A test puts it there.
SETTINGS = LAB / "github.json"


@dataclass
class Token:
    repositories: list[str] | None
    can_write: bool
    expiry: float


_tokens: dict[str, Token] = {}


def permits(request: Request, repository: str, writing: bool) -> bool:
    """Anyone may read the repositories of the owner `public`."""
    basic = request.headers.get("Authorization", "").removeprefix("Basic ")
    secret = base64.b64decode(basic).decode().partition(":")[2]
    if secret == PERSONAL_TOKEN or (repository.startswith("public/") and not writing):
        return True
    token = _tokens.get(secret)
    if not token or token.expiry < time.time() or (writing and not token.can_write):
        return False
    return token.repositories is None or repository.split("/")[1] in token.repositories


def _is_apps_jwt(jwt: str) -> bool:
    header, claims, signature = (base64.urlsafe_b64decode(part + "==") for part in jwt.split("."))
    with tempfile.NamedTemporaryFile(dir=LAB) as file:
        file.write(signature)
        file.flush()
        verify = ["openssl", "dgst", "-sha256", "-verify", str(APP_PUBLIC_KEY), "-signature", file.name]
        signed = (
            subprocess.run(verify, input=jwt.rpartition(".")[0].encode(), capture_output=True).returncode == 0
        )
    said, now = json.loads(claims), time.time()
    in_time = said["iat"] <= now < said["exp"] <= now + 600
    return bool(signed and json.loads(header)["alg"] == "RS256" and str(said["iss"]) == APP and in_time)


def _graphql(query: str, variables: Json) -> Json:
    """The three operations of `gh pr create`."""
    if "createPullRequest" in query:
        record({"kind": "pull_request"} | variables["input"])
        return {"createPullRequest": {"pullRequest": {"id": "PR_1", "url": "https://github.com/pull/1"}}}
    main = {"defaultBranchRef": {"name": "main"}}
    if "pullRequests" in query:
        return {"repository": {"pullRequests": {"nodes": []}} | main}
    names = {"id": "R_1", "name": variables["name"], "owner": {"login": variables["owner"]}}
    return {"repository": names | main | {"viewerPermission": "WRITE"}}


def serve(request: Request) -> None:
    body = request.body()
    settings = json.loads(SETTINGS.read_text()) if SETTINGS.exists() else {}
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    asked = f"{request.command} {request.route.removeprefix('/api/v3')}"
    if "status" in settings:
        return request.reply(settings["status"], {"message": "GitHub is having a bad day"})
    if asked == "DELETE /installation/token":
        record({"kind": "revoked", "token": bearer})
        return request.reply(204 if _tokens.pop(bearer, None) else 401, b"")
    if asked == "POST /graphql" and bearer == PERSONAL_TOKEN:
        return request.reply(200, {"data": _graphql(**json.loads(body))})
    if bearer.count(".") != 2 or not _is_apps_jwt(bearer):
        return request.reply(401, {"message": "A JSON web token could not be decoded"})
    if re.fullmatch(r"GET /repos/acme/[^/.]+/installation", asked):
        return request.reply(200, {"id": 77})
    if asked != "POST /app/installations/77/access_tokens":
        return request.reply(404, {"message": "Not Found"})

    scope = json.loads(body or "{}")
    secret = f"ghs_{APP}_{secrets.token_urlsafe(190)}.{secrets.token_urlsafe(190)}"
    can_write = scope.get("permissions", {"contents": "write"}).get("contents") == "write"
    token = _tokens[secret] = Token(
        scope.get("repositories"), can_write, int(time.time()) + settings.get("lifetime", 3600)
    )
    record({"kind": "minted", "host": request.host, "token": secret, "scope": scope})
    return request.reply(
        201, {"token": secret, "expires_at": time.strftime("%FT%TZ", time.gmtime(token.expiry))}
    )
