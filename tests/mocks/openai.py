"""OpenAI's Chat Completions and Responses APIs."""

import json
import os
import secrets
import time
from collections.abc import Iterator

from .lab import Json
from .provider import Behaviour, bill, counts, named_event, next_tool_call, stream
from .web import Request

KEY = os.environ.get("OPENAI_API_KEY") or "sk-proj-lab-" + secrets.token_urlsafe(24)


def _chat_events(body: Json, behaviour: Behaviour, usage: Json) -> Iterator[bytes]:
    def event(choices: list[Json], counted: Json | None = None) -> bytes:
        chunk = {"id": "c1", "object": "chat.completion.chunk", "choices": choices, "usage": counted}
        return f"data: {json.dumps(chunk)}\n\n".encode()

    yield event([{"index": 0, "delta": {"role": "assistant"}, "finish_reason": None}])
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
    bill(behaviour, raw, usage)
    if body.get("stream"):
        return stream(request, behaviour, {}, _chat_events(body, behaviour, usage))
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": behaviour.text},
        "finish_reason": "stop",
    }
    return request.reply(200, {"id": "c1", "object": "chat.completion", "choices": [choice], "usage": usage})


def _output(body: Json, behaviour: Behaviour) -> Json:
    items = body["input"] if isinstance(body["input"], list) else []
    done = sum(item.get("type") == "function_call_output" for item in items)
    if items and (call := next_tool_call(done)):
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
    yield named_event("response.created", response=response | {"output": [], "usage": None})
    if item["type"] == "message":
        yield named_event("response.output_item.added", output_index=0, item=item | {"content": []})
        for _ in range(behaviour.repeat):
            yield named_event(
                "response.output_text.delta", item_id="m1", output_index=0, delta=behaviour.text
            )
    yield named_event("response.output_item.done", output_index=0, item=item)
    yield named_event("response.completed", response=response)


def _response(request: Request, raw: bytes, behaviour: Behaviour) -> None:
    body = json.loads(raw)
    prompt, output = counts(behaviour, raw, body.get("max_output_tokens"))
    usage = {
        "input_tokens": prompt,
        "output_tokens": output,
        "total_tokens": prompt + output,
    } | behaviour.usage
    bill(behaviour, raw, usage)
    response = {"id": "r1", "object": "response", "output": [_output(body, behaviour)], "usage": usage}
    if body.get("stream"):
        return stream(request, behaviour, {}, _response_events(response, behaviour))
    return request.reply(200, response)


def serve(request: Request) -> None:
    raw = request.body()
    behaviour = Behaviour.of(request)
    is_local = request.host == "127.0.0.1"  # Which, like most, wants no key.
    status = behaviour.status if is_local or request.headers.get("Authorization") == f"Bearer {KEY}" else 401
    answer = {"/v1/chat/completions": _chat, "/v1/responses": _response}.get(request.route)
    if status != 200 or not answer:
        return request.reply(
            status if answer else 404, {"error": {"message": "refused by the mock", "type": "error"}}
        )
    time.sleep(behaviour.delay)
    return answer(request, raw, behaviour)
