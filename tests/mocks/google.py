"""The Gemini API, Vertex AI and Code Assist, after the types of Google's Gen AI SDK and of Gemini CLI."""

import hashlib
import json
import re

from . import anthropic, logins
from .lab import Json
from .provider import Behaviour, bill, counts, named_event, next_tool_call, stream
from .web import Request

KEY = "AIza" + hashlib.sha256(anthropic.KEY.encode()).hexdigest()[:35]
PROJECT = "lab-project"
THOUGHTS = 3
MODEL = re.compile(r"/v1\w*(?:/projects/([^/]+)/locations/[^/]+/publishers/\w+)?/models/([^/:]+):(\w+)")


def _error(request: Request, status: int, name: str) -> None:
    request.reply(status, {"error": {"code": status, "message": "refused by the mock", "status": name}})


def _parts(body: Json, behaviour: Behaviour) -> list[Json]:
    if body.get("generationConfig", {}).get("responseMimeType") == "application/json":  # Gemini CLI's router.
        verdict = {"complexity_reasoning": "", "complexity_score": 90, "reasoning": "", "model_choice": "pro"}
        return [{"text": json.dumps(verdict)}]
    done = sum("functionResponse" in part for content in body["contents"] for part in content["parts"])
    if body.get("tools") and (call := next_tool_call(done)):
        return [{"functionCall": {"name": call["name"], "args": call["input"]}, "thoughtSignature": "c2ln"}]
    return [{"text": behaviour.text}]


def _generate(request: Request, raw: bytes, body: Json, model: str, wrapper: str = "") -> None:
    behaviour = Behaviour.of(request)
    prompt, output = counts(behaviour, raw, body.get("generationConfig", {}).get("maxOutputTokens"))
    early = {"promptTokenCount": prompt, "cachedContentTokenCount": 2, "totalTokenCount": prompt}
    usage = early | {"candidatesTokenCount": output - THOUGHTS, "thoughtsTokenCount": THOUGHTS}
    usage |= {"totalTokenCount": prompt + output} | behaviour.usage
    bill(behaviour, raw, model, input=prompt - 2, cache_read=2, output=output)

    def chunk(parts: list[Json], counted: Json, **ending: str) -> Json:
        candidate: Json = {"content": {"role": "model", "parts": parts}, **ending}
        reply: Json = {"candidates": [candidate], "usageMetadata": counted, "modelVersion": model}
        return {wrapper: reply} if wrapper else reply

    parts = _parts(body, behaviour)
    if "streamGenerate" not in request.route:
        return request.reply(200, chunk(parts, usage, finishReason="STOP"))
    chunks = [chunk(parts, early), chunk([{"text": ""}], usage, finishReason="STOP")]
    if "alt=sse" not in request.query:
        return request.reply(200, json.dumps(chunks).encode(), {"Content-Type": "application/json"})
    return stream(request, behaviour, {}, (f"data: {json.dumps(one)}\r\n\r\n".encode() for one in chunks))


def _claude(request: Request, raw: bytes, model: str) -> None:
    body, behaviour = json.loads(raw), Behaviour.of(request)
    if model == "count-tokens":
        return request.reply(200, {"input_tokens": len(raw) // 4})
    if "model" in body or body.get("anthropic_version") != "vertex-2023-10-16":
        return _error(request, 400, "INVALID_ARGUMENT")
    message = anthropic.answer(raw, model, behaviour)
    if not body.get("stream"):
        return request.reply(200, message)
    return stream(request, behaviour, {}, map(named_event, anthropic.events(message, behaviour)))


def serve(request: Request) -> None:
    raw = request.body()
    is_vertex = "aiplatform" in request.host
    if not (
        logins.is_logged_in(request, "google") if is_vertex else request.headers.get("x-goog-api-key") == KEY
    ):
        return _error(request, 401, "UNAUTHENTICATED")
    if not (match := MODEL.fullmatch(request.route)) or (match[1] is not None) != is_vertex:
        return _error(request, 404, "NOT_FOUND")
    _, model, action = match.groups()
    if action.endswith("awPredict"):
        return _claude(request, raw, model)
    if action == "countTokens":
        return request.reply(200, {"totalTokens": len(raw) // 4})
    if action in {"batchEmbedContents", "predict"}:
        bill(Behaviour(), raw, model, input=(tokens := len(raw) // 4))
        predicted = {"embeddings": {"values": [0.5], "statistics": {"token_count": tokens}}}
        embedded = {"embeddings": [{"values": [0.5]}], "usageMetadata": {"promptTokenCount": tokens}}
        return request.reply(200, {"predictions": [predicted]} if is_vertex else embedded)
    return _generate(request, raw, json.loads(raw), model)


def serve_code_assist(request: Request) -> None:
    raw = request.body()
    if not logins.is_logged_in(request, "google"):
        return _error(request, 401, "UNAUTHENTICATED")
    if request.route.endswith("enerateContent"):
        body = json.loads(raw)
        return _generate(request, raw, body["request"], body["model"], "response")
    account = {"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": PROJECT}
    return request.reply(200, account if request.route.endswith(":loadCodeAssist") else {})
