"""E2B's code interpreter, on Jupyter kernels. It runs inside the sandbox: interpreter.py PORT ENVD_PORT."""

import contextlib
import http.client
import importlib
import json
import math
import os
import queue
import select
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
}
# Their cells go through IPython's magic of the same name. Any other language needs a kernel of its own.
THROUGH_PYTHON = {"python": "", "bash": "%%bash\n"}
SECONDS_BETWEEN_INTERRUPTS = 5  # The cell may be cleaning up.
SECONDS_FOR_A_STALLED_CALLER = 5


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def sandbox_variables() -> dict[str, str]:
    envd = http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))
    envd.request("GET", "/envs")
    return dict(json.load(envd.getresponse()))


def has_gone(caller: socket.socket) -> bool:
    return bool(select.select([caller], [], [], 0)[0])


def kernel_for(language: str) -> str:
    if language in THROUGH_PYTHON:
        return "python3"
    for name, entry in jupyter.kernelspec.KernelSpecManager().get_all_specs().items():
        if entry["spec"]["language"].lower() == language:
            return str(name)
    raise RefusedError(400, f"the template has no Jupyter kernel for {language}")


def failure(name: str, value: str) -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": ""}


RESTARTED = failure("ContextRestarted", "the context was restarted")


def event_of(kind: str, content: Json) -> Json | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    if kind == "error":
        trace = "\n".join(content["traceback"])
        return {"type": "error", "name": content["ename"], "value": content["evalue"], "traceback": trace}
    if kind not in ("execute_result", "display_data"):
        return None
    data = content["data"]
    known = {name: data[mime] for mime, name in FORMATS.items() if mime in data}
    # E2B gives a string as it is, and not as Python would write it.
    if (text := known.get("text", "")) and text[0] == text[-1] and text[0] in "'\"":
        known["text"] = text[1:-1]
    extra = {mime: value for mime, value in data.items() if mime not in FORMATS}
    return {"type": "result", "is_main_result": kind == "execute_result", **known, **extra}


class Context:
    """One kernel, which takes one cell at a time."""

    def __init__(self, language: str, folder: str) -> None:
        self.description = {"id": str(uuid.uuid4()), "language": language, "cwd": folder}
        self.turn = threading.Lock()
        self.caller: socket.socket | None = None  # Of the latest cell.
        self.restarts_waiting: set[object] = set()
        self.kernel = jupyter.KernelManager(kernel_name=kernel_for(language))
        if language in THROUGH_PYTHON:
            self.kernel.kernel_spec.argv[0] = (
                sys.executable
            )  # The one that it names is gone if Python was moved.
        os.makedirs(folder, exist_ok=True)
        self.kernel.start_kernel(cwd=folder, env=os.environ | sandbox_variables())
        self.client = self.kernel.client()
        self.client.start_channels(hb=False)
        self.prepare()

    def prepare(self) -> None:
        self.client.wait_for_ready(timeout=60)
        self.run_quietly("get_ipython().run_line_magic('colors', 'NoColor')")

    def run_quietly(self, python: str) -> None:
        if self.description["language"] in THROUGH_PYTHON:
            self.client.execute(python, silent=True, store_history=False)

    def replace_kernel(self) -> None:
        self.kernel.restart_kernel(now=True)
        self.prepare()

    def restart(self) -> None:
        """A cell that is running gives up its turn first."""
        self.restarts_waiting.add(request := object())
        while not self.turn.acquire(timeout=SECONDS_FOR_A_STALLED_CALLER):
            if caller := self.caller:
                with contextlib.suppress(OSError):
                    caller.shutdown(socket.SHUT_RDWR)
        try:
            self.restarts_waiting.remove(request)
            self.replace_kernel()
        finally:
            self.turn.release()

    def execute(self, code: str, variables: Json, caller: socket.socket) -> Iterator[Json]:
        with self.turn:
            if has_gone(caller):
                return
            self.caller = caller
            if self.restarts_waiting:
                yield RESTARTED
                return
            if variables:
                self.run_quietly(
                    f"import os as _os; _before = dict(_os.environ); _os.environ.update({variables!r})"
                )
            prefix = THROUGH_PYTHON.get(self.description["language"], "")
            yield from self.follow(self.client.execute(prefix + code, stop_on_error=False), caller)
            if variables:
                self.run_quietly("_os.environ.clear(); _os.environ.update(_before)")

    def follow(self, cell: str, caller: socket.socket) -> Iterator[Json]:
        # A kernel ignores an interrupt between cells, and may miss one as a cell begins.
        next_interrupt = math.inf
        while not self.restarts_waiting:
            if time.monotonic() >= next_interrupt and has_gone(caller):
                self.kernel.interrupt_kernel()
                next_interrupt = time.monotonic() + SECONDS_BETWEEN_INTERRUPTS
            try:
                message = self.client.get_iopub_msg(timeout=0.5)
            except queue.Empty:
                if self.kernel.is_alive():
                    continue
                self.replace_kernel()
                yield failure("KernelDied", "the kernel died, and was restarted")
                return
            if message["parent_header"].get("msg_id") != cell:
                continue
            if message["content"].get("execution_state") == "idle":
                return
            if message["msg_type"] == "execute_input":
                next_interrupt = time.monotonic()
            if event := event_of(message["msg_type"], message["content"]):
                yield event
        yield RESTARTED


class Handler(BaseHTTPRequestHandler):
    def handle_call(self) -> None:
        try:
            text = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.route(self.path.strip("/").split("/"), json.loads(text or "{}"))
        except RefusedError as error:
            self.reply({"code": error.status, "message": str(error)}, error.status)
        except Exception as error:
            self.reply({"code": 500, "message": repr(error)}, 500)

    do_GET = do_POST = do_DELETE = handle_call

    def route(self, path: list[str], body: Json) -> None:
        language = str(body.get("language") or "python").lower()
        match self.command, path:
            case "POST", ["execute"]:
                self.execute(
                    find(body["context_id"]) if body.get("context_id") else default_for(language), body
                )
            case "GET", ["contexts"]:
                default_for("python")
                self.reply([context.description for context in list(contexts.values())])
            case "POST", ["contexts"]:
                self.reply(add(Context(language, body.get("cwd") or os.getcwd())).description)
            case "POST", ["contexts", name, "restart"]:
                find(name).restart()
                self.reply({})
            case "DELETE", ["contexts", name]:
                contexts.pop(find(name).description["id"]).kernel.shutdown_kernel(now=True)
                self.reply({})
            case _:
                raise RefusedError(404, f"{self.command} {self.path} is not served")

    def begin(self, status: int) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()

    def reply(self, body: object, status: int = 200) -> None:
        self.begin(status)
        self.wfile.write(json.dumps(body).encode())

    def execute(self, context: Context, body: Json) -> None:
        events = context.execute(body["code"], body.get("env_vars") or {}, self.connection)
        self.begin(200)
        for event in events:
            self.send_line(event)
        self.send_line({"type": "end_of_execution"})

    def send_line(self, event: Json) -> None:
        if has_gone(self.connection):
            return
        # If it goes during the write, its cell must still be followed and interrupted.
        with contextlib.suppress(OSError):
            self.wfile.write(json.dumps(event).encode() + b"\n")


def add(context: Context) -> Context:
    contexts[context.description["id"]] = context
    return context


def find(name: str) -> Context:
    if name not in contexts:
        raise RefusedError(404, f"context {name} not found")
    return contexts[name]


def default_for(language: str) -> Context:
    with making_default:
        if defaults.get(language) not in contexts:
            defaults[language] = add(Context(language, os.getcwd())).description["id"]
        return contexts[defaults[language]]


contexts: dict[str, Context] = {}
defaults: dict[str, str] = {}
making_default = threading.Lock()
try:
    jupyter: Any = importlib.import_module("jupyter_client")
except ImportError:
    print("the code interpreter needs ipykernel in the template, or Debian's python3-ipykernel on the host")
    sys.exit(1)
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler)
print("listening", flush=True)
os.dup2(2, 1)
server.serve_forever()
