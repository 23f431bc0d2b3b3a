"""OpenFGA's Check, as its published API has it. The tuples are in $LAB/tuples.json."""

import json
import re

from .lab import LAB, record
from .web import Request

HOST = "fga.corp.test"
STORE = "01HVMMBCMGZNT3SED4Z17ECXCA"
TOKEN = "lab-openfga-preshared-key"
TUPLES = LAB / "tuples.json"
FIELDS = {"tuple_key", "contextual_tuples", "authorization_model_id", "trace", "context", "consistency"}
PATTERNS = {
    "user": r"[^\s]{2,512}",
    "relation": r"[^:#@\s]{1,50}",
    "object": r"[^\s:#]{1,254}:[^\s:#]{1,254}",
}


def serve(request: Request) -> None:
    body = json.loads(request.body())
    if request.headers.get("Authorization") != f"Bearer {TOKEN}":
        return request.reply(401, {"code": "unauthenticated", "message": "unauthenticated"})
    if (request.command, request.route) != ("POST", f"/stores/{STORE}/check"):
        return request.reply(404, {"code": "undefined_endpoint", "message": "Not Found"})
    key = body.get("tuple_key", {})
    if not (
        body.keys() <= FIELDS
        and key.keys() == PATTERNS.keys()
        and all(re.fullmatch(PATTERNS[x], key[x]) for x in key)
    ):
        return request.reply(400, {"code": "validation_error", "message": "invalid CheckRequest"})
    record({"kind": "check"} | body)
    allowed = [key["user"], key["relation"], key["object"]] in json.loads(TUPLES.read_text())
    return request.reply(200, {"allowed": allowed, "resolution": ""})
