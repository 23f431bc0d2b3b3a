"""The image and the chart on two nodes, with the stock E2B SDK: sudo tools/test-kubernetes"""

import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import CONDA, KEY, LAB, TOP, Cordon, call, eventually
from kubernetes import CONTROL, IMAGE, NODES, PODS, SERVICES, Cluster, make_certificate
from llm import curl
from mocks.lab import CA
from served import E2B

API_SERVER = "10.43.0.1"


class Release:
    def __init__(self, cluster):
        self.cluster = cluster
        self.folder = cluster.folder

    def create_key(self, name, *flags):
        state = {"CORDON_SERVER_STATE": self.folder / "state"}
        key = Cordon()("key", "create", name, *flags, env=state, check=True).stdout.strip()
        self.put_secret("generic", "keys", f"--from-file={self.folder}/state/keys")
        return key

    def put_secret(self, *words):
        secret = self.cluster.kubectl("create", "secret", *words, "--dry-run=client", "--output=json")
        self.cluster.kubectl("apply", "--filename=-", input=secret)

    def install(self):
        self.key = self.create_key("app", "--llm", "anthropic", "--max-live", 24, "--allow-private", "*:443",
                                   "--allow-private", "*:6443", "--allow", "example.org")  # fmt: skip
        make_certificate(self.folder / "service", "DNS:sandboxes.test")
        self.put_secret("tls", "tls", f"--cert={self.folder}/service.crt", f"--key={self.folder}/service.key")
        # The mocks' CA is put where the pods see it.
        shutil.copy(CA, self.cluster.shared)
        self.put_secret("generic", "credentials", f"--from-literal=ANTHROPIC_API_KEY={KEY}",
                        "--from-literal=SSL_CERT_FILE=/var/lib/cordon-shared/ca.pem")  # fmt: skip
        values = {
            "image": IMAGE,
            "keysSecret": "keys",
            "tlsSecret": "tls",
            "credentialsSecret": "credentials",
            "sharedClaim": "shared",
            "clusterRanges": [PODS, SERVICES, NODES, f"{CONTROL}/32"],
            "sandboxes": {"count": 30, "cpu": "500m"},
        }
        self.cluster.tool(
            "helm",
            "install",
            "cordon",
            TOP / "packaging/kubernetes/chart",
            "--values=-",
            input=json.dumps(values),
        )
        self.await_servers()
        self.address = self.cluster.get("service/cordon")["spec"]["clusterIP"]
        with open("/etc/hosts", "a") as hosts:
            hosts.write(f"{self.address} sandboxes.test\n")
        self.cluster.wait_for(lambda: len(self.endpoints()) == 2)

    def await_servers(self):
        self.cluster.kubectl("rollout", "status", "deployment/cordon", "--timeout=90s")

    def endpoints(self):
        rules = self.cluster.nodes["one"].run("iptables-save", "-t", "nat").stdout.splitlines()
        return [rule.split()[-1] for rule in rules if "default/cordon" in rule and "-j DNAT" in rule]

    def pods(self):
        return {pod["spec"].get("nodeName"): pod for pod in self.cluster.get("pods")["items"]}

    def in_server(self, node, *command):
        return self.cluster.kubectl(
            "exec", self.pods()[node]["metadata"]["name"], "-c", "server", "--", *command
        )

    def running_on(self, node):
        return {run["name"] for run in json.loads(self.in_server(node, "cordon", "ps", "--json"))}

    def sdk(self, *arguments, key=None, check=True):
        shutil.copy(TOP / "tests/e2b/cluster.mjs", E2B)
        url = "https://sandboxes.test"
        env = {"E2B_API_KEY": key or self.key, "E2B_API_URL": url, "E2B_SANDBOX_URL": url}
        env["NODE_EXTRA_CA_CERTS"] = str(self.folder / "service.crt")
        done = call(CONDA / "node", E2B / "cluster.mjs", *arguments, env=env, timeout=600, check=check)
        return json.loads(done.stdout) if done.returncode == 0 else done.stderr


@pytest.fixture(scope="module")
def release():
    (LAB / "cluster").mkdir()
    cluster = Cluster(LAB / "cluster")
    try:
        cluster.start()
        release = Release(cluster)
        release.install()
        yield release
        cluster.print_logs()
        cluster.nodes["two"].reconnect()
        cluster.tool("helm", "uninstall", "cordon")
        cluster.wait_for(lambda: not release.pods())
    except Exception:
        cluster.print_logs()
        raise
    finally:
        cluster.stop()


def test_a_sandbox_reaches_what_its_key_allows_and_nothing_of_the_cluster(release):
    (box,) = release.sdk("create", 1)
    assert "Hello from the mock" in release.sdk("run", box, curl())
    assert KEY not in release.sdk("run", box, "env")
    status = "curl -ksm 10 -o /dev/null -w '%{{http_code}}' {} https://{}/health"
    assert release.sdk("run", box, status.format("", "example.org")) == "200"
    assert "//10.42." not in release.sdk("run", box, "echo $CORDON_GATEWAY")
    pods = [pod["status"]["podIP"] for pod in release.pods().values()]
    for target in [*pods, release.address, API_SERVER, f"{CONTROL}:6443"]:
        assert release.in_server("one", "sh", "-c", status.format("", target)) in ("204", "401", "403")
        for way in ["", "-x $CORDON_GATEWAY"]:
            assert release.sdk("run", box, status.format(way, target)) == "000"
    release.sdk("kill", box)


def test_a_pod_keeps_cordons_promises_and_outlives_its_servers_crash(release):
    release.in_server("one", "cordon", "verify")
    boxes = release.sdk("create", 4)
    for node in release.cluster.nodes:
        release.in_server(node, "pkill", "-9", "-f", "^cordon serve")
    release.cluster.wait_for(lambda: set(release.sdk("list", check=False)) == set(boxes))
    assert release.sdk("count", *boxes) == dict.fromkeys(boxes, "2")
    release.sdk("kill", *boxes)
    for pod in release.pods().values():
        assert release.cluster.kubectl("logs", pod["metadata"]["name"], "-c", "daemons") == ""


@pytest.mark.parametrize("mistake", ["drainSeconds=10m", "nodes=three", "sandbox.count=64", "statePath=data"])
def test_a_mistyped_value_is_refused(release, mistake):
    command = (
        "helm",
        "upgrade",
        "cordon",
        TOP / "packaging/kubernetes/chart",
        "--reuse-values",
        "--set",
        mistake,
    )
    refused = call(*command, env=release.cluster.env, check=False)
    assert (refused.returncode, re.match(r"\w+", mistake)[0] in refused.stderr) == (1, True)


def test_the_server_has_no_privilege_and_no_account(release):
    status = release.in_server("one", "sh", "-c", "cat /proc/self/status; ls -R /run/secrets 2>&1 || true")
    for line in ["Uid:\t990", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "No such file"]:
        assert line in status


def test_a_new_key_needs_no_restart_and_a_template_is_on_both_nodes(release):
    key = release.create_key("later")
    for node in release.cluster.nodes:
        release.cluster.wait_for(lambda node=node: "later" in release.in_server(node, "cordon", "key", "ls"))
    assert release.sdk("build", key=key) == ["built\npackage.json"] * 6


def test_twenty_sandboxes_through_a_drain_and_a_partition(release):
    cluster = release.cluster
    counts = release.sdk("create", 20)
    boxes = set(counts)
    assert (set(counts.values()), len(boxes), set(release.sdk("list"))) == ({"1"}, 20, boxes)
    drained = release.running_on("two") & boxes
    assert 0 < len(drained) < 20

    began = time.monotonic()
    name = release.pods()["two"]["metadata"]["name"]
    with ThreadPoolExecutor() as pool:
        drain = pool.submit(cluster.kubectl, "drain", "two", "--delete-emptydir-data", "--timeout=6m")
        # Its server is killed halfway.
        eventually(lambda: list(cluster.shared.glob("claimed/*/*")), 60)
        cluster.kubectl("exec", name, "-c", "server", "--", "pkill", "-9", "-f", "^cordon serve")
        drain.result()
    release.cluster.wait_for(lambda: release.running_on("one") >= boxes, 240)
    print(f"{len(drained)} sandboxes were running again after {time.monotonic() - began:.0f} s")
    assert release.sdk("count", *boxes) == dict.fromkeys(boxes, "2")

    cluster.kubectl("uncordon", "two")
    release.await_servers()
    release.cluster.wait_for(lambda: len(release.endpoints()) == 2)
    while not (stranded := release.running_on("two") & set(release.sdk("list"))):
        (extra,) = release.sdk("create", 1)
        if extra not in release.running_on("two"):
            release.sdk("kill", extra)

    cluster.nodes["two"].cut_off()
    release.cluster.wait_for(lambda: len(release.endpoints()) == 1)
    assert release.sdk("count", *boxes) == dict.fromkeys(boxes, "3")
    assert all("cannot be reached" in why for why in release.sdk("count", *stranded).values())
    assert len(release.sdk("create", 3)) == 3
    assert "24 running sandboxes" in release.sdk("create", 1, check=False)

    cluster.nodes["two"].reconnect()
    release.cluster.wait_for(lambda: release.sdk("count", *stranded) == dict.fromkeys(stranded, "2"))
