"""OpenAI's APIs, as OpenAI, ChatGPT, Azure and OpenRouter serve them."""

import hashlib
import json
import os
import re
import secrets
import time
from collections.abc import Iterator

from . import logins
from .lab import Json
from .provider import Behaviour, bill, counts, named_event, next_tool_call, stream
from .web import Request

KEY = os.environ.get("OPENAI_API_KEY") or "sk-proj-lab-" + secrets.token_urlsafe(24)
AZURE_HOST = "lab.openai.azure.com"
AZURE_KEY = hashlib.sha256(KEY.encode()).hexdigest()
AZURE_TOKEN = "eyJ" + AZURE_KEY[::-1]
ROUTER_KEY = "sk-or-v1-" + AZURE_KEY
ROUTER_COST = 0.0125  # Of every call.


def _chat_events(body: Json, behaviour: Behaviour, usage: Json) -> Iterator[bytes]:
    def event(choices: list[Json], counted: Json | None = None) -> bytes:
        chunk = {"id": "c1", "object": "chat.completion.chunk", "choices": choices, "usage": counted}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    yield event([{"index": 0, "delta": {"role": "assistant"}, "finish_reason": None}])
    done = sum(message.get("role") == "tool" for message in body.get("messages", []))
    if body.get("tools") and (call := next_tool_call(done)):
        function = {"name": call["name"], "arguments": json.dumps(call["input"])}
        calls = [{"index": 0, "id": f"call_{done}", "type": "function", "function": function}]
        yield event([{"index": 0, "delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}])
    else:
        for _ in range(behaviour.repeat):
            yield event([{"index": 0, "delta": {"content": behaviour.text}, "finish_reason": None}])
        yield event([{"index": 0, "delta": {}, "finish_reason": "stop"}])
    if body.get("stream_options", {}).get("include_usage"):
        yield event([], usage)
    yield b"data: [DONE]\n\n"


def _chat(request: Request, raw: bytes, behaviour: Behaviour) -> None:
    body = json.loads(raw)
    prompt, output = counts(behaviour, raw, body.get("max_completion_tokens", body.get("max_tokens")))
    usage = {"prompt_tokens": prompt, "completion_tokens": output * body.get("n", 1)} | behaviour.usage
    usage["total_tokens"] = usage.get("total_tokens", usage["prompt_tokens"] + usage["completion_tokens"])
    usage |= {"cost": ROUTER_COST} if request.host == "openrouter.ai" else {}
    bill(
        behaviour, raw, body["model"], usage, input=usage["prompt_tokens"], output=usage["completion_tokens"]
    )
    if body.get("stream"):
        return stream(request, behaviour, {}, _chat_events(body, behaviour, usage))
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": behaviour.text},
        "finish_reason": "stop",
    }
    reply = {"id": "c1", "object": "chat.completion", "choices": [choice], "usage": usage}
    return request.reply(200, reply | behaviour.reply)


def _output(body: Json, behaviour: Behaviour) -> Json:
    items = body["input"] if isinstance(body["input"], list) else []
    done = sum(item.get("type") in {"function_call_output", "custom_tool_call_output"} for item in items)
    if items and (call := next_tool_call(done)):
        if isinstance(call["input"], str):
            return {"type": "custom_tool_call", "call_id": f"call_{done}", **call}
        return {
            "type": "function_call",
            "call_id": f"call_{done}",
            "name": call["name"],
            "arguments": json.dumps(call["input"]),
        }
    return {
        "type": "message",
        "id": "m1",
        "role": "assistant",
        "content": [{"type": "output_text", "text": behaviour.text}],
    }


def _response_events(response: Json, behaviour: Behaviour) -> Iterator[bytes]:
    (item,) = response["output"]
    yield named_event({"type": "response.created", "response": response | {"output": [], "usage": None}})
    if item["type"] == "message":
        yield named_event(
            {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}}
        )
        for _ in range(behaviour.repeat):
            yield named_event(
                {
                    "type": "response.output_text.delta",
                    "item_id": "m1",
                    "output_index": 0,
                    "delta": behaviour.text,
                }
            )
    yield named_event({"type": "response.output_item.done", "output_index": 0, "item": item})
    yield named_event({"type": "response.completed", "response": response})


def _response(request: Request, raw: bytes, behaviour: Behaviour) -> None:
    body = json.loads(raw)
    prompt, output = counts(behaviour, raw, body.get("max_output_tokens"))
    usage = {"input_tokens": prompt, "output_tokens": output} | behaviour.usage
    usage["total_tokens"] = usage["input_tokens"] + usage["output_tokens"]
    if behaviour.fails:
        failure = {
            "id": "r1",
            "error": {"code": "rate_limit_exceeded", "message": "Try again in 1s."},
            "usage": None,
        }
        return stream(request, behaviour, {}, [named_event({"type": "response.failed", "response": failure})])
    bill(behaviour, raw, body["model"], usage, input=usage["input_tokens"], output=usage["output_tokens"])
    response = {"id": "r1", "object": "response", "output": [_output(body, behaviour)], "usage": usage}
    response |= behaviour.reply
    if body.get("stream"):
        headers = {"Content-Type": ""} if request.host == "chatgpt.com" else {}
        return stream(request, behaviour, headers, _response_events(response, behaviour))
    return request.reply(200, response)


def _embeddings(request: Request, raw: bytes, behaviour: Behaviour) -> None:
    usage = {"prompt_tokens": len(raw) // 4, "total_tokens": len(raw) // 4}
    usage_with_cost = usage | ({"cost": ROUTER_COST} if request.host == "openrouter.ai" else {})
    bill(behaviour, raw, json.loads(raw)["model"], usage_with_cost, input=usage["prompt_tokens"])
    vectors = [{"object": "embedding", "index": 0, "embedding": [0.123456789] * 100}] * behaviour.repeat
    request.reply(200, {"object": "list", "data": vectors, "usage": usage_with_cost})


def _moderation(request: Request, _raw: bytes, _behaviour: Behaviour) -> None:
    request.reply(200, {"results": [{"flagged": False}]})


def _is_known(request: Request) -> bool:
    bearer = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if request.host == "chatgpt.com":
        return (
            logins.is_logged_in(request, "chatgpt")
            and request.headers["chatgpt-account-id"] == logins.ACCOUNT
        )
    if request.host == AZURE_HOST:
        return request.headers.get("api-key") == AZURE_KEY or bearer == AZURE_TOKEN
    # A local server, like most, wants no key.
    return request.host == "127.0.0.1" or bearer == (ROUTER_KEY if request.host == "openrouter.ai" else KEY)


def _endpoint(request: Request) -> str:
    root = {"chatgpt.com": "/backend-api/codex", "openrouter.ai": "/api/v1"}.get(request.host, "/v1")
    if request.host == AZURE_HOST:
        root = "/openai(?:/deployments/[^/]+)?" if "api-version=" in request.query else "/openai/v1"
    match = re.fullmatch(f"{root}(/.*)", request.route)
    return match[1] if match else ""


def serve(request: Request) -> None:
    raw = request.body()
    behaviour = Behaviour.of(request)
    status = behaviour.status if _is_known(request) else 401
    if request.host == "chatgpt.com" and raw and "max_output_tokens" in json.loads(raw):
        status = 400
    answers = {
        "/chat/completions": _chat,
        "/responses": _response,
        "/embeddings": _embeddings,
        "/moderations": _moderation,
    }
    answer = answers.get(_endpoint(request))
    if status != 200 or not answer:
        return request.reply(
            status if answer else 404, {"error": {"message": "refused by the mock", "type": "error"}}
        )
    time.sleep(behaviour.delay)
    return answer(request, raw, behaviour)
