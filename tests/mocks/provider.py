"""What the mock LLM providers have in common.

A request steers its own reply with JSON in the header `x-stainless-mock`, which the gateway passes as it does the
SDKs' own. An agent is steered by $LAB/script.json, a list of the tool calls to ask it for.
"""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from .lab import LAB, Json, record
from .web import Request

SCRIPT = LAB / "script.json"
BEHAVIOUR = LAB / "behaviour.json"  # For a client that cannot set the header.


@dataclass
class Behaviour:
    text: str = "Hello from the mock provider."
    delay: float = 0  # Seconds before the headers.
    pause: float = 0  # Seconds after the first event.
    gate: str = ""  # After the first event, wait for this file to appear in $LAB.
    cut_after: int | None = None  # Drop the connection in the middle of the next event.
    repeat: int = 1  # How many times a stream says the text.
    status: int = 200
    usage: Json = field(default_factory=dict)  # In place of the usual counts.
    greedy: bool = False  # Use a token for each byte of the request, and all the output that it allows.
    reply: Json = field(default_factory=dict)  # More fields for the reply.
    fails: bool = False  # Report a failure in a stream that has begun well.
    tag: int = 0  # For the ledger.
    echo_key: bool = False
    encoding: str = ""  # Claimed whether or not it was offered.

    @staticmethod
    def of(request: Request) -> "Behaviour":
        usual = BEHAVIOUR.read_text() if BEHAVIOUR.exists() else "{}"
        return Behaviour(**json.loads(request.headers.get("x-stainless-mock", usual)))


def counts(behaviour: Behaviour, raw: bytes, max_output: int | None) -> tuple[int, int]:
    """Of input and output tokens."""
    return (len(raw), max_output or 128_000) if behaviour.greedy else (len(raw) // 4, 8)


def bill(behaviour: Behaviour, raw: bytes, model: str, usage: Json | None = None, **tokens: int) -> None:
    """`usage` is as the reply has it. `tokens` are by the rate that each is billed at."""
    entry = {"raw": raw.decode(), "body": json.loads(raw), "model": model, "usage": usage, "tokens": tokens}
    record({"kind": "llm", "tag": behaviour.tag} | entry)


def next_tool_call(results_so_far: int) -> Json | None:
    calls: list[Json] = json.loads(SCRIPT.read_text()) if SCRIPT.exists() else []
    return calls[results_so_far] if results_so_far < len(calls) else None


def reply_headers(request: Request, behaviour: Behaviour, key: str) -> dict[str, str]:
    # Brotli is only claimed, so a gateway that offered it fails. An agent on the host, with its login, is spared.
    offers_brotli = "br" in request.headers.get("Accept-Encoding", "") and "x-api-key" in request.headers
    encoding = behaviour.encoding or ("br" if offers_brotli else "")
    return ({"Content-Encoding": encoding} if encoding else {}) | (
        {"x-echo": key} if behaviour.echo_key else {}
    )


def stream(request: Request, behaviour: Behaviour, headers: dict[str, str], events: Iterable[bytes]) -> None:
    """A header that is empty is left out."""
    headers = {"Content-Type": "text/event-stream"} | headers
    request.begin(200, {name: value for name, value in headers.items() if value})
    for number, event in enumerate(events):
        if number == behaviour.cut_after:
            request.chunk(event[: len(event) // 2])
            request.close_connection = True
            return
        request.chunk(event)
        if number == 0:
            time.sleep(behaviour.pause)
            deadline = time.monotonic() + 60
            while not (LAB / behaviour.gate).exists() and time.monotonic() < deadline:
                time.sleep(0.02)
    request.chunk(b"")


def named_event(event: Json) -> bytes:
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
