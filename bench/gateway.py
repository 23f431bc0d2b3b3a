"""What the gateway costs, beside general proxies.

Its clients run under crun, so that gVisor's network stack is not counted against it. The peers' clients
are across a veth too.
"""

import json
import re
from collections.abc import Iterator

from .measure import (
    HOST,
    INTERNET,
    LAB,
    OUTSIDE,
    TOP,
    Row,
    cpu_microseconds,
    detached,
    gateway_and_launcher,
    in_turn,
    restart,
    run,
    serving,
)

PEER = TOP / "bench/peer.py"
FILES = LAB / "peers"
SHOWN = ["--runtime", "crun", "--mount", f"{PEER}:/peer.py", "--mount", f"{FILES}:/peers"]
REPLY = json.dumps(
    {
        "type": "message",
        "content": [{"type": "text", "text": "hi"}],
        "usage": {"input_tokens": 9, "output_tokens": 9},
    }
)
HAPROXY = f"""
global
  nbthread 1
defaults
  timeout connect 5s
  timeout client 1m
  timeout server 1m
listen llm
  mode http
  bind {HOST}:9003
  http-request deny unless {{ req.hdr(x-api-key) -m beg sk-ant- }}
  http-request set-header x-api-key real
  server upstream {INTERNET}:9443 ssl verify required ca-file {LAB}/ca.pem verifyhost llm.test
listen http2
  mode http
  bind {HOST}:9005 ssl crt {FILES}/both.pem alpn h2
  http-request set-header authorization "Bearer real"
  server upstream {INTERNET}:9444 ssl verify required ca-file {LAB}/ca.pem verifyhost llm.test alpn h2
listen bulk
  bind {HOST}:9002
  server upstream {INTERNET}:9002
"""


def nginx(name: str, server: str) -> list[object]:
    http = f"access_log off; client_body_temp_path {FILES}; keepalive_requests 1000000; server {{ {server} }}"
    (FILES / name).write_text(
        f"daemon off; master_process off; pid {FILES}/{name}.pid; events {{}} http {{ {http} }}"
    )
    return ["nginx", "-e", "stderr", "-c", FILES / name]


def policy(text: str) -> list[object]:
    (FILES / "policy.toml").write_text(text)
    return ["--policy", FILES / "policy.toml"]


def write_call() -> None:
    """50 kB of conversation, shaped as an agent's is: many turns, with quotes and newlines in them."""
    turn = [{"type": "text", "text": 'def greet(name):\n    print("hello", name)  # A line of code.\n' * 18}]
    messages = [{"role": ["user", "assistant"][n % 2], "content": turn} for n in range(41)]
    (FILES / "body").write_text(
        json.dumps({"model": "claude-haiku-4-5", "max_tokens": 1000, "messages": messages})
    )
    (
        FILES / "call.lua"
    ).write_text("""wrk.method = "POST"; wrk.headers["x-api-key"] = os.getenv("ANTHROPIC_API_KEY")
        wrk.body = io.open("body"):read("*a")""")


def cpu_per_call(processes: list[int], prefix: list[str], base: str) -> float:
    before = cpu_microseconds(processes)
    report = run(*prefix, "sh", "-c", f"wrk -t1 -c4 -d1s -s call.lua {base}/v1/messages", folder=FILES)
    calls = re.search(r"(\d+) requests in", report)
    assert calls
    assert "Non-2xx" not in report
    return (cpu_microseconds(processes) - before) / int(calls[1])


def call_rows(haproxy: int) -> Iterator[Row]:
    upstream = "llm.anthropic = { upstream = 'https://llm.test:9443', secret.env = 'ANTHROPIC_API_KEY' }"

    def ours() -> float:
        # A new run each time, so that its record is not yet full.
        with detached(*SHOWN, *policy(upstream), "--model", "claude-*", "--budget", 1000) as name:
            return cpu_per_call(
                gateway_and_launcher(name),
                ["cordon", "exec", name, "--cwd", "/peers", "--"],
                "$ANTHROPIC_BASE_URL",
            )

    mine, theirs = in_turn(7, ours, lambda: cpu_per_call([haproxy], OUTSIDE, f"http://{HOST}:9003"))
    yield Row("CPU for a 50 kB call, judged, metered and recorded", "µs", mine, "HAProxy", theirs)


def http2_rows(haproxy: int) -> Iterator[Row]:
    calls = 10_000
    load = f'h2load -n{calls} -m16 -H "authorization: Bearer $ANTHROPIC_API_KEY" '

    def cpu_per_request(processes: list[int], *client: object) -> float:
        before = cpu_microseconds(processes)
        report = run(*client)
        assert f"{calls} 2xx" in report, report
        return (cpu_microseconds(processes) - before) / calls

    def ours() -> float:
        with detached(
            *SHOWN, *policy("allow = [{ host = 'llm.test:9444', secret.env = 'ANTHROPIC_API_KEY' }]")
        ) as name:
            return cpu_per_request(
                gateway_and_launcher(name),
                "cordon",
                "exec",
                name,
                "--",
                "sh",
                "-c",
                load + "https://llm.test:9444",
            )

    mine, theirs = in_turn(
        5, ours, lambda: cpu_per_request([haproxy], *OUTSIDE, "sh", "-c", f"{load} https://{HOST}:9005")
    )
    yield Row("CPU for a request with a secret, HTTP/2 on both sides", "µs", mine, "HAProxy", theirs)


def authorize_rows() -> Iterator[Row]:
    """What a check adds to a request, less the time that the engine takes when it is asked directly."""
    (FILES / "policy.rego").write_text('package cordon\nallow if input.method == "GET"')
    (FILES / "ask.lua").write_text("""wrk.method = "POST"; wrk.body = '{"input": {"method": "GET"}}'""")
    opa = [
        TOP / "build/conda/test/bin/opa",
        "run",
        "-s",
        "-a",
        "localhost:8181",
        "--skip-version-check",
        "-l",
        "error",
    ]
    document = "http://localhost:8181/v1/data/cordon/allow"
    rule = "allow = [{ host = 'llm.test:9443', methods = 'GET' }]\n"

    def latency(*client: object) -> float:
        report = run(*client, "-t1", "-c1", "-d1s", "--latency", folder=FILES)
        median = re.search(r"50%\s+([\d.]+)(us|ms)", report)
        assert median
        assert "Non-2xx" not in report
        return float(median[1]) * (1 if median[2] == "us" else 1000)

    def through_gateway(text: str) -> float:
        with detached(*SHOWN, *policy(text)) as name:
            return latency("cordon", "exec", name, "--", "wrk", "https://llm.test:9443")

    with serving(*opa, FILES / "policy.rego"):
        checked, plain, engine = in_turn(
            5,
            lambda: through_gateway(f"{rule}authorize = {{ opa = '{document}', cache = 0 }}"),
            lambda: through_gateway(rule),
            lambda: latency("wrk", "-s", "ask.lua", document),
        )
    added = [a - b - c for a, b, c in zip(checked, plain, engine, strict=True)]
    yield Row("A policy check, uncached: the time that it adds to OPA's", "µs", added, "OPA's own", engine)


def stream_rows() -> Iterator[Row]:
    proxy = nginx(
        "proxy",
        f"listen {HOST}:9004; location / {{ proxy_pass http://127.0.0.1:9001; proxy_buffering off; }}",
    )
    with (
        serving("/usr/bin/python3", PEER, "serve_events"),
        serving(*proxy),
        detached(
            *SHOWN,
            *policy(
                "llm.anthropic = { upstream = 'http://127.0.0.1:9001', secret.env = 'ANTHROPIC_API_KEY' }"
            ),
        ) as name,
    ):
        ours = [
            "cordon",
            "exec",
            name,
            "--",
            "/usr/bin/python3",
            "/peer.py",
            "read_events",
            "$ANTHROPIC_BASE_URL",
        ]
        theirs = [*OUTSIDE, "/usr/bin/python3", str(PEER), "read_events", f"http://{HOST}:9004"]
        rounds = [
            [float(number) for client in (ours, theirs) for number in run(*client).split()] for _ in range(9)
        ]
    columns = [list(column) for column in zip(*rounds, strict=True)]
    yield Row("A streamed event, from server to client: median", "µs", columns[0], "nginx", columns[2])
    yield Row("A streamed event: 99th percentile", "µs", columns[1], "nginx", columns[3])


def bulk_rows() -> Iterator[Row]:
    with (
        serving("/usr/bin/python3", PEER, "serve_bulk", outside=True),
        detached(*SHOWN, "--allow", "bulk.test:9002") as name,
    ):
        ours, theirs = in_turn(
            5,
            lambda: float(
                run("cordon", "exec", name, "--", "/usr/bin/python3", "/peer.py", "read_bulk", "bulk.test")
            ),
            lambda: float(run(*OUTSIDE, "/usr/bin/python3", PEER, "read_bulk", HOST)),
        )
    yield Row("A download through a tunnel", "Gbit/s", ours, "HAProxy", theirs, more_is_better=True)


def rows() -> Iterator[Row]:
    restart("warm = 0")
    FILES.mkdir(exist_ok=True)
    write_call()
    (FILES / "haproxy").write_text(HAPROXY)
    run("curl", "https://llm.test")  # For which the lab issues a certificate.
    (FILES / "both.pem").write_text(
        "".join((LAB / f"keys/llm.test.{end}").read_text() for end in ["pem", "key"])
    )
    tls = f"ssl_certificate {LAB}/keys/llm.test.pem; ssl_certificate_key {LAB}/keys/llm.test.key;"
    upstream = nginx(
        "upstream",
        f"listen 9443 ssl; listen 9444 ssl http2; {tls} default_type application/json; return 200 '{REPLY}';",
    )
    with (
        serving(*upstream, outside=True),
        serving("haproxy", "-db", "-q", "-f", FILES / "haproxy") as haproxy,
    ):
        yield from call_rows(haproxy)
        yield from http2_rows(haproxy)
        yield from authorize_rows()
        yield from stream_rows()
        yield from bulk_rows()
