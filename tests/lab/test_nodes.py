"""Two servers that share a folder, each on a host of its own."""

import glob
import json
import os
import shutil
import signal
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Cordon, daemon_pid, eventually
from images import release
from llm import MESSAGE, curl
from repository import ALICE
from served import Box, Server, Tenant

# Only a process that has lived on can count on from where it was.
COUNTER = """cat > count.py <<'END'
import http.server, itertools
numbers = itertools.count(1)
class Counter(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(b"%d" % next(numbers))
http.server.HTTPServer(("", 8000), Counter).serve_forever()
END
setsid python3 count.py >/dev/null 2>&1 </dev/null &
until curl -s localhost:8000; do sleep 0.1; done"""


class Node(Server):
    def __init__(self, host, folder, name):
        (folder / name).mkdir()
        super().__init__(Cordon(env=dict(host.env), started=host.started), folder / name)
        self.shared = folder / "shared"
        for common in ["keys", "secret"]:
            (self.state / common).symlink_to(self.shared / common)

    def start(self):
        return super().start("--cluster", self.shared, "--node-listen", "127.0.0.1:0")

    def drain(self):
        self.process.terminate()
        return self.process.wait(120)

    def runs(self):
        return {run["name"] for run in self.user.ps()}


@pytest.fixture
def nodes(cordon, scratch_host, folder):
    """The second has room for three sandboxes."""
    (folder / "shared/keys").mkdir(parents=True)
    (folder / "shared/secret").write_text(os.urandom(32).hex())
    for path in ["shared", "shared/keys"]:
        shutil.chown(folder / path, ALICE, ALICE)
    scratch_host.configure("[ceilings]\nruns = 3")
    scratch_host("up", check=True)
    nodes = [Node(cordon, folder, "large").start(), Node(scratch_host, folder, "small").start()]
    yield nodes
    for node in nodes:
        node.kill()
        print(node.log.read_text())


def tenants(nodes, *flags):
    """One key, as each node serves it."""
    key = nodes[0].tenant("app", *flags).key
    return [Tenant(node, key) for node in nodes]


def create(tenant, **fields):
    """One that gets no spare, so that the hosts have only what the test asked for."""
    return tenant.create(autoPause=True, **fields)


def through(node, box):
    return Box(node, box.fields)


def listed(tenant, query=""):
    answer = tenant("GET", f"/v2/sandboxes{query}")
    return {entry["sandboxID"]: entry["state"] for entry in answer.json}, answer.headers["X-Next-Token"]


def test_any_node_answers_for_any_sandbox_and_only_to_its_key(nodes):
    large, small = nodes
    here, there = tenants(nodes)
    box = create(here)
    far = through(small, box)
    assert far.sh(COUNTER) == "1"
    assert small.runs() == set()
    name = f"8000-{box.id}.{box.fields['domain']}"
    assert small.request("GET", "/", headers={"Host": name}).body == b"2"
    data = os.urandom(20_000_000)
    far.envd("POST", "/files?path=big", data, **{"Content-Type": "application/octet-stream"})
    assert far.envd("GET", "/files?path=big").body == data

    private = create(here, network={"allowPublicTraffic": False})
    private.sh(COUNTER)
    token = private.fields["trafficAccessToken"]
    assert small.request("GET", "/", headers={"Host": f"8000-{private.id}.{token}.localhost"}).status == 502
    assert far.envd("GET", "/health", token="0" * 32).status == 502
    stranger = small.tenant("other")
    assert (stranger("GET", f"/sandboxes/{box.id}").status, listed(stranger)[0]) == (404, {})

    own = create(there)
    first, cursor = listed(there, "?limit=2")
    assert (list(first), listed(here, f"?nextToken={cursor}")) == (
        [own.id, private.id],
        ({box.id: "running"}, None),
    )
    assert there("DELETE", f"/sandboxes/{box.id}").status == 204
    assert (there("GET", f"/sandboxes/{box.id}").status, box.id in large.runs()) == (404, False)
    assert there("POST", "/volumes", {"name": "data"}).status == 501


def test_only_a_node_is_answered_on_the_nodes_port(nodes):
    port = json.loads(next((nodes[0].shared / "nodes").iterdir()).read_text())["body"]["port"]
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", port), 20) as plain, pytest.raises(OSError, match="SSL"):
        context.wrap_socket(plain)

    here, there = tenants(nodes)
    box = create(here)
    assert there("GET", f"/sandboxes/{box.id}").status == 200
    nodes[1].kill()
    (nodes[1].state / "secret").unlink()
    nodes[1].start()
    assert there("GET", f"/sandboxes/{box.id}").status == 503


def test_a_full_node_passes_a_request_on_and_a_keys_ceilings_hold_across_nodes(nodes):
    large, small = nodes
    here, there = tenants(nodes, "--max-live", 5, "--max-stored", 6)
    first = create(there)
    assert first.sh(COUNTER) == "1"
    assert there("POST", f"/sandboxes/{first.id}/pause").status == 204
    boxes = [create(there) for _ in range(4)]
    assert (len(small.runs()), large.runs()) == (3, {boxes[3].id})
    assert there("POST", f"/sandboxes/{first.id}/connect", {}).status == 201
    assert (first.id in large.runs(), first.sh("curl -s localhost:8000")) == (True, "2")

    for box in [boxes[0], boxes[3]]:
        here("DELETE", f"/sandboxes/{box.id}")
    with ThreadPoolExecutor(12) as pool:
        asked = [
            pool.submit(tenant, "POST", "/v2/sandboxes", {"autoPause": True}) for tenant in [here, there] * 6
        ]
    assert sorted(answer.result().status for answer in asked) == [201] * 2 + [429] * 10
    for box in boxes[1:3]:
        here("POST", f"/sandboxes/{box.id}/pause")
    create(here)
    assert b"6 sandboxes" in there("POST", "/v2/sandboxes", {}).body


def test_a_keys_budget_holds_across_nodes_even_if_one_is_cut_off_or_leaves(nodes, ledger):
    here, there = tenants(nodes, "--llm", "anthropic", "--total-budget", "2")
    boxes = [create(here), create(there)]
    ids = [box.id for box in boxes]

    def spend(times):
        return curl(body=MESSAGE | {"max_tokens": 8000}, greedy=True, times=times) + " >/dev/null"

    def spent():
        runs = [
            (node.user, run["id"])
            for node in nodes
            for run in node.user.json("ps", "--all")
            if run["name"] in ids
        ]
        return sum(line["usd"] for user, run in runs for line in user.record(run) if line["kind"] == "llm")

    def spend_all(node, box):
        node.user("exec", box.id, "--", "bash", "-c", spend(30), check=True)

    # Its gateway goes on spending, and no one hears of it.
    nodes[1].process.send_signal(signal.SIGSTOP)
    for _ in range(2):
        with ThreadPoolExecutor() as pool:
            list(pool.map(spend_all, nodes, boxes))
    assert all(
        "--total-budget" in node.user("audit", box.id).stdout for node, box in zip(nodes, boxes, strict=True)
    )
    nodes[1].process.send_signal(signal.SIGCONT)

    assert nodes[1].drain() == 0
    moved = through(nodes[0], boxes[1])
    eventually(lambda: moved.sh(spend(5)) == "" and spent() > 1.9, 60)
    spend_all(nodes[0], boxes[0])
    assert spent() <= 2.001


def test_a_drained_nodes_sandboxes_go_on_elsewhere_with_all_that_they_had(nodes, ledger):
    large, small = nodes
    here, there = tenants(nodes, "--llm", "anthropic", "--budget", "0.2")
    running, paused = create(there, envVars={"KEPT": "yes"}), create(there)
    for box in [running, paused]:
        assert (
            box.sh(
                f"echo home > ~/a; echo tmp > /tmp/a; sudo sh -c 'echo root | tee /etc/a > ~/a'; {COUNTER}"
            )
            == "1"
        )
    spend = curl(body=MESSAGE | {"max_tokens": 8000}, greedy=True)
    eventually(lambda: "--budget" in running.sh(spend))
    there("POST", f"/sandboxes/{paused.id}/pause")
    before = there("GET", f"/sandboxes/{running.id}").json

    assert small.drain() == 0
    eventually(lambda: large.runs() == {running.id})
    assert listed(here)[0] == {running.id: "running", paused.id: "paused"}
    assert here("GET", f"/sandboxes/{running.id}").json["startedAt"] == before["startedAt"]
    assert here("POST", f"/sandboxes/{paused.id}/connect", {}).status == 201
    for box in [running, paused]:
        seen = through(large, box).sh("cat ~/a /tmp/a /etc/a; sudo sh -c 'cat ~/a'; curl -s localhost:8000")
        assert seen.split() == ["home", "tmp", "root", "root", "2"]
    assert through(large, running).sh("echo $KEPT") == "yes"
    assert "--budget" in through(large, running).sh(spend)
    assert "Hello from the mock" in through(large, paused).sh(curl())
    assert (small.user.json("snapshot", "ls"), large.user.json("snapshot", "ls")) == ([], [])

    # With no node left, they wait.
    assert large.drain() == 0
    small.start()
    assert running.sh("curl -s localhost:8000") == "3"
    assert there("DELETE", f"/sandboxes/{paused.id}").status == 204
    assert [path.name for path in small.shared.glob("*/**/snapshot")] == []


def test_a_sandbox_that_moves_keeps_its_image_where_the_next_node_has_that_too(nodes, folder):
    large, small = nodes
    for node in nodes:
        release(node.user, folder / "layout", "first")
    here, there = tenants(nodes, "--image", folder / "layout")
    box = create(there)
    release(large.user, folder / "layout", "second")
    assert small.drain() == 0
    eventually(lambda: large.runs() == {box.id})
    assert (through(large, box).sh("cat /edition"), create(here).sh("cat /edition")) == ("first", "second")


@pytest.mark.parametrize("step", ["claimed/*/*/snapshot.new", "shelf/*"])
def test_a_server_that_dies_while_it_drains_loses_no_sandbox(nodes, step):
    large, small = nodes
    here, there = tenants(nodes)
    boxes = [create(there) for _ in range(3)]
    for box in boxes:
        box.sh(f"head -c 30M /dev/urandom > /tmp/filler; {COUNTER}")
    small.process.terminate()
    while not list(small.shared.glob(step)):
        assert small.process.poll() is None
    small.kill()
    small.start()
    eventually(lambda: list(listed(here)[0].values()) == ["running"] * 3, 60)
    for box in boxes:
        assert through(large, box).sh("curl -s localhost:8000") == "2"
    assert sorted([*large.runs(), *small.runs()]) == sorted(box.id for box in boxes)


@pytest.mark.parametrize(
    "step", ["cordon/state/projects/*/snapshots/drafts/*/memory", "shared/claimed/*/*/snapshot.new"]
)
def test_a_drain_outlasts_its_daemons_and_leaves_nothing(nodes, scratch_host, folder, step):
    large, small = nodes
    box = create(tenants(nodes)[1])
    box.sh(f"head -c 100M /dev/urandom > /tmp/filler; {COUNTER}")
    launcher = daemon_pid(scratch_host, "launcher")
    small.process.terminate()
    while not glob.glob(f"{folder}/{step}"):
        assert small.process.poll() is None
    os.kill(launcher, signal.SIGKILL)
    eventually(lambda: "will try again" in small.log.read_text())
    scratch_host("up", check=True)
    assert small.process.wait(60) == 0
    assert through(large, box).sh("curl -s localhost:8000") == "2"
    assert glob.glob(f"{folder}/cordon/state/projects/*/snapshots/paused/*") == []


def test_a_node_without_its_daemons_passes_a_request_on_and_a_copy_of_a_node_is_refused(nodes, scratch_host):
    large, small = nodes
    scratch_host("down", check=True)
    assert {create(tenants(nodes)[1]).id} == large.runs()
    small.kill()
    scratch_host("up", check=True)
    shutil.copy(large.state / "node", small.state)
    flags = "--listen", "127.0.0.1:0", "--cluster", small.shared, "--node-listen", "127.0.0.1:0"
    assert "if you copied its state" in small.user("serve", *flags).stderr


def shelve(nodes):
    """A running sandbox that waits on the shelf, as no server is up."""
    here, there = tenants(nodes)
    box = create(there)
    box.sh(f"echo kept > ~/a; {COUNTER}")
    assert [node.drain() for node in nodes] == [0, 0]
    return here, through(nodes[0], box)


def test_a_server_that_dies_while_it_takes_a_sandbox_over_leaves_only_one_of_it(nodes):
    large, small = nodes
    here, box = shelve(nodes)
    large.start()
    while not large.runs():
        pass
    large.kill()
    assert [path.name for path in large.shared.glob("claimed/*/*")] == [box.id]
    small.start()
    large.start()
    eventually(lambda: not list(large.shared.glob("*/**/snapshot")))
    assert (box.sh("curl -s localhost:8000"), large.runs(), small.runs()) == ("2", {box.id}, set())
    assert (here("DELETE", f"/sandboxes/{box.id}").status, large.runs()) == (204, set())


def test_a_sandbox_whose_memory_does_not_fit_the_next_node_stays_paused_and_has_its_files(nodes):
    here, box = shelve(nodes)
    (export,) = nodes[0].shared.glob("shelf/*/snapshot")
    export.write_bytes(export.read_bytes().replace(b'"runsc ', b'"runsc_', 1))
    nodes[0].start()
    assert here("GET", f"/sandboxes/{box.id}").json["state"] == "paused"
    assert "stays paused: the memory was saved by" in nodes[0].log.read_text()
    assert here("POST", f"/sandboxes/{box.id}/connect", {"memory": False}).status == 201
    assert box.sh("cat ~/a") == "kept"


def test_a_dead_nodes_claim_is_freed_and_a_stray_file_stops_nothing(nodes):
    shared = nodes[0].shared
    _, box = shelve(nodes)
    nodes[1].start().kill()
    (state,) = shared.glob("nodes/*")
    (shelved,) = [*shared.glob("shelf/*"), *shared.glob("claimed/*/*")]
    shelved.rename(shared / "claimed" / state.stem / box.id)
    nodes[1].user("kill", box.id)
    (shared / "nodes/notes.txt").write_text("not a node")
    (shared / "shelf/later").mkdir()
    (shared / "shelf/later/sandbox.json").write_text("{}")
    nodes[0].start()
    assert "shelf/later/sandbox.json" in nodes[0].log.read_text()
    state.rename(shared / "departed" / state.name)
    eventually(lambda: nodes[0].runs() == {box.id})
    assert box.sh("curl -s localhost:8000") == "2"


def test_an_mcp_sessions_sandboxes_move_together(nodes):
    large, small = nodes
    headers = {"X-API-Key": tenants(nodes)[0].key}
    started = small.request("POST", "/mcp", {"id": 1, "method": "initialize"}, headers)
    headers["Mcp-Session-Id"] = started.headers["Mcp-Session-Id"]

    def use(node, name, **arguments):
        call = {"id": 2, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        return node.request("POST", "/mcp", call, headers).json["result"]["content"][0]["text"]

    used, _ = use(small, "fork"), use(small, "fork")
    use(small, "write_file", sandbox=used, path="/tmp/a", content="copy")
    assert small.drain() == 0
    small.start()
    assert use(large, "read_file", sandbox=used, path="/tmp/a") == "copy"
    assert large.runs() == {headers["Mcp-Session-Id"], used}
    assert small.request("DELETE", "/mcp", None, headers).status == 204
    assert (large.runs(), list(large.shared.glob("*/**/snapshot"))) == (set(), [])


def test_a_snapshot_is_on_every_node_until_it_is_removed(nodes):
    large, small = nodes
    here, there = tenants(nodes)
    box = create(here)
    box.sh(COUNTER)
    assert there("POST", f"/sandboxes/{box.id}/snapshots", {"name": "ready"}).status == 201
    copy = create(there, templateID="ready")
    assert (small.runs(), copy.sh("curl -s localhost:8000")) == ({copy.id}, "2")
    assert there("DELETE", "/templates/ready").status == 204
    assert here("POST", "/v2/sandboxes", {"templateID": "ready"}).status == 404
    eventually(lambda: not large.user.json("snapshot", "ls") and not small.user.json("snapshot", "ls"))
    assert list((large.shared / "snapshots").iterdir()) == []


def test_the_rest_go_on_when_a_node_falls_silent(nodes):
    large, small = nodes
    here, there = tenants(nodes, "--max-live", 3)
    near, far = create(here), through(large, create(there))
    small.process.send_signal(signal.SIGSTOP)
    assert here("GET", f"/sandboxes/{far.id}").status == 503
    assert (near.sh("echo here"), list(listed(here)[0])) == ("here", [near.id])
    create(here)
    assert here("POST", "/v2/sandboxes", {}).status == 429
    small.process.send_signal(signal.SIGCONT)
    eventually(lambda: here("GET", f"/sandboxes/{far.id}").status == 200)
    assert far.sh("echo back") == "back"
