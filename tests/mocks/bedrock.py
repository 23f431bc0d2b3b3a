"""Amazon Bedrock's runtime and IAM Identity Center's portal, after botocore's models and the SigV4 specification."""

import base64
import hashlib
import hmac
import json
import re
import struct
import time
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from . import anthropic
from .lab import Json
from .provider import Behaviour, bill, counts, stream
from .web import Request

API_KEY = "ABSK" + hashlib.sha256(anthropic.KEY.encode()).hexdigest()
SSO_TOKEN = "sso-" + hashlib.sha256(API_KEY.encode()).hexdigest()
SIGNATURE = re.compile(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)")


def credentials(key_id: str) -> Json:
    """A temporary key's id is ASIA and the second at which it expires."""
    secret, session = (hashlib.sha256(f"{API_KEY}{key_id}{part}".encode()).digest() for part in "ab")
    made = {"AccessKeyId": key_id, "SecretAccessKey": base64.b64encode(secret).decode()[:40]}
    return made | (
        {"SessionToken": base64.b64encode(session * 8).decode()} if key_id.startswith("ASIA") else {}
    )


def _fault(request: Request, raw: bytes) -> str:
    """The name of the exception, if the request is not properly signed."""
    header = request.headers.get("Authorization", "")
    if header == f"Bearer {API_KEY}":
        return ""
    if not (match := SIGNATURE.fullmatch(header)):
        return "UnrecognizedClientException"
    key_id, scope, names, signature = match.groups()
    known, moment = credentials(key_id), request.headers["X-Amz-Date"]
    if known.get("SessionToken") != request.headers.get("X-Amz-Security-Token"):
        return "UnrecognizedClientException"
    if key_id.startswith("ASIA") and int(key_id[4:]) < time.time():
        return "ExpiredTokenException"
    lines = "".join(f"{name}:{request.headers[name].strip()}\n" for name in names.split(";"))
    canonical = [
        request.command,
        quote(request.route),
        request.query,
        lines,
        names,
        hashlib.sha256(raw).hexdigest(),
    ]
    text = ["AWS4-HMAC-SHA256", moment, scope, hashlib.sha256("\n".join(canonical).encode()).hexdigest()]
    key = f"AWS4{known['SecretAccessKey']}".encode()
    for part in [moment[:8], request.host.split(".")[1], "bedrock", "aws4_request", "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    skew = abs(datetime.strptime(moment, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp() - time.time())
    needed = {"host", *(name.lower() for name in request.headers if name.lower().startswith("x-amz-"))}
    is_good = key.hex() == signature and skew < 300 and needed <= {*names.split(";")}
    return "" if is_good else "InvalidSignatureException"


def _frame(event: str, payload: Json) -> bytes:
    fields = {":event-type": event, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack("B", len(name)) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message = lengths + struct.pack("!I", zlib.crc32(lengths)) + headers + body
    return message + struct.pack("!I", zlib.crc32(message))


def _converse_events(text: str, usage: Json) -> Iterator[bytes]:
    yield _frame("messageStart", {"role": "assistant"})
    yield _frame("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}})
    yield _frame("contentBlockStop", {"contentBlockIndex": 0})
    yield _frame("messageStop", {"stopReason": "end_turn"})
    yield _frame("metadata", {"usage": usage, "metrics": {"latencyMs": 1}})


def serve(request: Request) -> None:
    raw = request.body()
    if fault := _fault(request, raw):
        return request.reply(403, {"message": fault}, {"x-amzn-ErrorType": fault})
    behaviour = Behaviour.of(request)
    _, _, model, action = map(unquote, request.route.split("/"))
    body, binary = json.loads(raw), {"Content-Type": "application/vnd.amazon.eventstream"}
    if action == "count-tokens":
        return request.reply(200, {"inputTokens": len(raw) // 4})
    if "embed" in model:
        bill(behaviour, raw, model, input=len(raw) // 4)
        return request.reply(200, {"embedding": [0.5], "inputTextTokenCount": len(raw) // 4})
    if action.startswith("invoke"):
        if "model" in body or "stream" in body or body.get("anthropic_version") != "bedrock-2023-05-31":
            return request.reply(
                400, {"message": "Malformed input"}, {"x-amzn-ErrorType": "ValidationException"}
            )
        message = anthropic.answer(raw, model, behaviour)
        if action == "invoke":
            return request.reply(200, message)
        chunks = (
            base64.b64encode(json.dumps(event).encode()).decode()
            for event in anthropic.events(message, behaviour)
        )
        return stream(
            request, behaviour, binary, (_frame("chunk", {"bytes": chunk, "p": "abc"}) for chunk in chunks)
        )

    prompt, output = counts(behaviour, raw, body.get("inferenceConfig", {}).get("maxTokens"))
    usage = {
        "inputTokens": prompt,
        "outputTokens": output,
        "cacheReadInputTokens": 5,
        "totalTokens": prompt + output + 5,
    }
    bill(behaviour, raw, model, input=prompt, output=output, cache_read=5)
    text = request.headers["Authorization"] if behaviour.echo_key else behaviour.text
    if action == "converse-stream":
        return stream(request, behaviour, binary, _converse_events(text, usage))
    said = {"message": {"role": "assistant", "content": [{"text": text}]}}
    return request.reply(
        200, {"output": said, "stopReason": "end_turn", "usage": usage, "metrics": {"latencyMs": 1}}
    )


def serve_portal(request: Request) -> None:
    """A role called SecondsN gets credentials that last so long."""
    if request.headers.get("x-amz-sso_bearer_token") != SSO_TOKEN:
        return request.reply(
            401, {"message": "Session token not found"}, {"x-amzn-ErrorType": "UnauthorizedException"}
        )
    expiry = int(time.time()) + int(request.query.split("role_name=Seconds")[1].split("&")[0])
    made = {name[0].lower() + name[1:]: value for name, value in credentials(f"ASIA{expiry}").items()}
    return request.reply(200, {"roleCredentials": made | {"expiration": expiry * 1000}})
