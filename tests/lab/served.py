"""`cordon serve`, and its tenants."""

import http.client
import json
import shutil
import socket
import struct
import subprocess
from base64 import b64decode
from dataclasses import dataclass

from harness import CONDA, TOP, read_line
from repository import ALICE

E2B = TOP / "build/e2b"
JUPYTER = TOP / "build/conda/jupyter"


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Server:
    """It is an ordinary member's."""

    def __init__(self, root, folder):
        self.folder = folder
        self.state = folder / "server"
        self.state.mkdir()
        shutil.chown(self.state, ALICE, ALICE)
        self.user = root.as_user(ALICE)
        self.user.env |= {"CORDON_SERVER_STATE": str(self.state), "XDG_CACHE_HOME": str(self.state / "cache")}
        self.log = folder / "server.log"
        self.port = 0

    def start(self, *flags, address="127.0.0.1"):
        command = [
            *self.user.prefix,
            "cordon",
            "serve",
            "--listen",
            f"{address}:{self.port}",
            *map(str, flags),
        ]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                command, env=self.user.env, stdout=subprocess.PIPE, stderr=log, cwd="/"
            )
        self.printed = {}
        while "E2B_SANDBOX_URL" not in self.printed:
            name, value = read_line(self.process.stdout).removeprefix("export ").split("=")
            self.printed[name] = value
        self.port = int(self.printed["E2B_API_URL"].rsplit(":", 1)[1])
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def tenant(self, name, *flags):
        return Tenant(self, self.user("key", "create", name, *flags, check=True).stdout.strip())

    def request(self, method, path, body=None, headers=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
            )
            reply = connection.getresponse()
            return Answer(reply.status, reply.headers, reply.read())
        finally:
            connection.close()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), 20)


def frame(message):
    text = json.dumps(message).encode()
    return struct.pack("!BI", 0, len(text)) + text


@dataclass
class Tenant:
    server: Server
    key: str

    def __call__(self, method, path, body=None):
        return self.server.request(method, path, body, {"X-API-Key": self.key})

    def create(self, **fields):
        answer = self("POST", "/v2/sandboxes", {"templateID": "base"} | fields)
        assert answer.status == 201, (answer.body, self.server.log.read_text())
        return Box(self.server, answer.json)

    def node(self, program, *arguments, **variables):
        """Runs one of tests/e2b's programs where the SDKs are installed."""
        shutil.copy(TOP / "tests/e2b" / program, E2B)
        url = self.server.printed["E2B_API_URL"]
        own = self.server.printed | {"E2B_API_KEY": self.key, "E2B_VOLUME_API_URL": url} | variables
        return subprocess.run(
            [CONDA / "node", E2B / program, *map(str, arguments)],
            env=self.server.user.env | own,
            capture_output=True,
            text=True,
            timeout=400,
            check=False,
        )


@dataclass
class Box:
    server: Server
    fields: dict

    @property
    def id(self):
        return self.fields["sandboxID"]

    def envd(self, method, path, body=None, token=None, **more):
        headers = {"E2b-Sandbox-Id": self.id, "E2b-Sandbox-Port": "49983"}
        headers["X-Access-Token"] = token or self.fields["envdAccessToken"]
        return self.server.request(method, path, body, headers | more)

    def sh(self, script):
        start = frame({"process": {"cmd": "bash", "args": ["-c", script]}, "stdin": False})
        answer = self.envd(
            "POST", "/process.Process/Start", start, **{"Content-Type": "application/connect+json"}
        )
        assert answer.status == 200, answer.body
        output, rest = b"", answer.body
        while rest:
            (size,) = struct.unpack("!I", rest[1:5])
            data = json.loads(rest[5 : 5 + size]).get("event", {}).get("data", {})
            output += b"".join(map(b64decode, data.values()))
            rest = rest[5 + size :]
        return output.decode().strip()
