"""`cordon serve`, and a plain client of its API."""

import contextlib
import http.client
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .measure import LAB, run, serving

PORT = 4980


@dataclass
class Api:
    pid: int
    key: str

    def __call__(self, method: str, path: str, body: object = None) -> Any:
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", PORT)) as connection:
            headers = {"X-API-Key": self.key, "Content-Type": "application/json"}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read()
        if reply.status >= http.HTTPStatus.BAD_REQUEST:
            raise RuntimeError(f"{method} {path}: {text!r}")
        return json.loads(text or "null")

    def create(self) -> str:
        return str(self("POST", "/sandboxes", {"templateID": "base", "timeout": 7200})["sandboxID"])

    def pause(self, name: str) -> None:
        self("POST", f"/sandboxes/{name}/pause", {})


@contextlib.contextmanager
def served(name: str, *flags: object) -> Iterator[Api]:
    os.environ["CORDON_SERVER_STATE"] = str(LAB / f"server-{name}")
    key = run("cordon", "key", "create", name, "--llm", "anthropic", *flags)
    with serving("sh", "-c", "exec cordon serve >/dev/null 2>&1") as pid:
        yield Api(pid, key)
