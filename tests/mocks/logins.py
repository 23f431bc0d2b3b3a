"""OAuth as the providers do it. A refresh token works once, and using it again ends the whole login.

A login's state is a file in $LAB, so that a test can make one and read it.
"""

import base64
import json
import secrets
import threading
import time
from urllib.parse import parse_qsl

from .lab import LAB, Json, record
from .web import Request

HOSTS = ["platform.claude.com", "auth.openai.com", "oauth2.googleapis.com"]
FOLDER = LAB / "logins"
ACCOUNT = "account-of-the-lab"

_lock = threading.Lock()


def _load(name: str) -> Json:
    login: Json = json.loads((FOLDER / name).read_text())
    return login


def _store(login: Json) -> None:
    (FOLDER / f".{login['name']}").write_text(json.dumps(login))
    (FOLDER / f".{login['name']}").replace(FOLDER / login["name"])


def _all() -> list[Json]:
    return [_load(path.name) for path in FOLDER.glob("[!.]*")]


def _jwt(expiry: float) -> str:
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": ACCOUNT}
    parts = [
        {"alg": "none"},
        {"exp": int(expiry), "https://api.openai.com/auth": account},
        secrets.token_hex(16),
    ]
    return ".".join(
        base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts
    )


def _issue(login: Json, lifetime: float) -> Json:
    expiry = time.time() + lifetime
    prefix = {"claude": "sk-ant-oat01-", "google": "ya29."}.get(login["vendor"])
    access = prefix + secrets.token_urlsafe(32) if prefix else _jwt(expiry)
    if login["vendor"] != "google":  # Google's refresh tokens last, and its access tokens are independent.
        login["spent"].append(login["refresh"])
        login["refresh"] = "refresh-" + secrets.token_hex(16)
        login["expiries"] = dict.fromkeys(login["expiries"], 0)
    login["expiries"][access] = expiry
    _store(login)
    return {"access": access, "refresh": login["refresh"], "expiry": expiry, "name": login["name"]}


def log_in(vendor: str, first_lifetime: float, lifetime: float) -> Json:
    FOLDER.mkdir(exist_ok=True)
    login = {"name": secrets.token_hex(4), "vendor": vendor, "lifetime": lifetime, "ended": False}
    return _issue(
        login | {"refresh": "refresh-" + secrets.token_hex(16), "spent": [], "expiries": {}}, first_lifetime
    )


def secrets_of(name: str) -> list[str]:
    login = _load(name)
    return [login["refresh"], *login["spent"], *login["expiries"]]


def change(name: str, **fields: object) -> None:
    _store(_load(name) | fields)


def is_logged_in(request: Request, vendor: str) -> bool:
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    return any(
        login["vendor"] == vendor and not login["ended"] and login["expiries"].get(token, 0) > time.time()
        for login in _all()
    )


def serve(request: Request) -> None:
    raw = request.body().decode()
    if request.route == "/tokeninfo":
        return request.reply(200 if is_logged_in(request, "google") else 400, {"scope": "", "expires_in": 60})
    offered = (json.loads(raw) if raw.startswith("{") else dict(parse_qsl(raw))).get("refresh_token")
    time.sleep(0.3)  # Time for a second renewal to run into this one.
    with _lock:
        login = next((one for one in _all() if offered in [one["refresh"], *one["spent"]]), None)
        if login and offered != login["refresh"]:
            _store(login := login | {"ended": True})
        record({"kind": "refresh", "granted": bool(login and not login["ended"])})
        if not login or login["ended"]:
            return request.reply(400, {"error": "invalid_grant"})
        issued = _issue(login, login["lifetime"])
    answer = {"access_token": issued["access"], "expires_in": login["lifetime"], "token_type": "Bearer"}
    if login["vendor"] != "google":
        answer |= {"refresh_token": issued["refresh"], "scope": "user:inference user:profile"}
    return request.reply(
        200, answer | ({"id_token": issued["access"]} if login["vendor"] == "chatgpt" else {})
    )
