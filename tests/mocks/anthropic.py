"""The Anthropic API."""

import json
import os
import secrets
import time
from collections.abc import Iterator

from . import logins
from .lab import Json
from .provider import Behaviour, bill, counts, named_event, next_tool_call, reply_headers, stream
from .web import Request

KEY = os.environ.get("ANTHROPIC_API_KEY") or "sk-ant-api03-lab-" + secrets.token_urlsafe(24)
SUBSCRIPTION_TOKEN = "sk-ant-oat01-lab-subscription"


def _error(request: Request, status: int, kind: str, message: str) -> None:
    request.reply(status, {"type": "error", "error": {"type": kind, "message": message}})


def _content(body: Json, behaviour: Behaviour) -> Json:
    blocks = [block for message in body.get("messages", []) for block in message["content"]]
    results = [block for block in blocks if isinstance(block, dict) and block["type"] == "tool_result"]
    if body.get("tools") and (call := next_tool_call(len(results))):
        return {"type": "tool_use", "id": f"toolu_{len(results):024}", **call}
    return {"type": "text", "text": f"Your key is {KEY}." if behaviour.echo_key else behaviour.text}


def events(message: Json, behaviour: Behaviour) -> Iterator[Json]:
    (block,) = message["content"]
    usage = message["usage"]
    start = message | {
        "content": [],
        "stop_reason": None,
        "usage": usage | {"output_tokens": 1, "iterations": None},
    }
    yield {"type": "message_start", "message": start}
    if block["type"] == "text":
        empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
    else:
        empty = block | {"input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    yield {"type": "content_block_start", "index": 0, "content_block": empty}
    for _ in range(behaviour.repeat):
        yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    final = {
        "input_tokens": None,
        "output_tokens": usage["output_tokens"],
        "iterations": usage.get("iterations"),
    }
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": final}
    yield {"type": "message_stop"}


def answer(raw: bytes, model: str, behaviour: Behaviour) -> Json:
    """Bills the call, wherever Claude runs."""
    body = json.loads(raw)
    content = _content(body, behaviour)
    prompt, output = counts(behaviour, raw, body.get("max_tokens"))
    usage = {"input_tokens": prompt, "output_tokens": output} | behaviour.usage
    bill(behaviour, raw, model, usage, input=usage["input_tokens"], output=usage["output_tokens"])
    return {
        "id": "msg_" + secrets.token_hex(12),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [content],
        "stop_reason": "tool_use" if content["type"] == "tool_use" else "end_turn",
        "usage": usage,
    }


def serve(request: Request) -> None:
    raw = request.body()
    behaviour = Behaviour.of(request)
    has_token = request.headers.get("Authorization") == f"Bearer {SUBSCRIPTION_TOKEN}"
    subscribed = (has_token or logins.is_logged_in(request, "claude")) and (
        "oauth-2025-04-20" in request.headers.get("anthropic-beta", "")
    )
    if request.headers.get("x-api-key") != KEY and not subscribed:
        return _error(request, 401, "authentication_error", "invalid x-api-key")
    if behaviour.status != 200:
        return _error(request, behaviour.status, "overloaded_error", "Overloaded")
    time.sleep(behaviour.delay)
    headers = reply_headers(request, behaviour, KEY)
    if request.route.endswith("/v1/models"):
        return request.reply(200, {"data": [{"type": "model", "id": "claude-haiku-4-5"}], "has_more": False})
    if request.route.endswith("/v1/messages/count_tokens"):
        return request.reply(200, {"input_tokens": len(raw) // 4}, headers)
    if not request.route.endswith("/v1/messages"):
        return _error(request, 404, "not_found_error", "no such path")

    message = answer(raw, json.loads(raw)["model"], behaviour)
    if json.loads(raw).get("stream"):
        return stream(request, behaviour, headers, map(named_event, events(message, behaviour)))
    return request.reply(200, message, headers)
