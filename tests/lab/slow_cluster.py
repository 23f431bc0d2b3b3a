"""One Nomad server and two clients. Outside CI, with `nomad` on the PATH: sudo tools/test tests/lab/slow_cluster.py"""

import json
import os

import pytest

from harness import KEY, TOP, Cordon, call, eventually
from llm import curl

SERVER = "203.0.113.1"
ADDRESS = {"NOMAD_ADDR": f"http://{SERVER}:4646"}
# Without these, a client would ask the clouds' metadata addresses where it is.
NO_CLOUDS = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"


def nomad(*arguments, **options):
    return call("nomad", *arguments, env=os.environ | ADDRESS, **options).stdout


def api(path):
    return json.loads(nomad("operator", "api", f"/v1/{path}", check=False) or "[]")


def start_agent(host, folder, address, settings):
    common = {
        "data_dir": str(folder / "nomad"),
        "bind_addr": address,
        "disable_update_check": True,
        "name": folder.name,
    }
    consul = {"auto_advertise": False, "server_auto_join": False, "client_auto_join": False}
    (folder / "nomad.json").write_text(json.dumps(common | {"consul": consul} | settings))
    host.spawn_program("sh", "-c", f"exec nomad agent -config {folder}/nomad.json > {folder}/log 2>&1")


@pytest.fixture
def clients(cordon, folder):
    (folder / "server").mkdir()
    start_agent(
        cordon,
        folder / "server",
        SERVER,
        {"server": {"enabled": True, "bootstrap_expect": 1, "heartbeat_grace": "5s"}},
    )
    call("sysctl", "-w", "net.ipv4.ip_forward=1")
    call("ip", "-n", "internet", "route", "add", "192.0.2.0/24", "via", SERVER)
    hosts = {}
    for number, name in enumerate(["one", "two"]):
        near, far = (f"192.0.2.{4 * number + end}" for end in (1, 2))
        call("sh", "-ec", f"""ip netns add {name}; ip link add {name} type veth peer name eth0 netns {name}
            ip address add {near}/30 dev {name}; ip link set {name} up; ip -n {name} address add {far}/30 dev eth0
            ip -n {name} link set eth0 up; ip -n {name} link set lo up; ip -n {name} route add 203.0.113.0/24 via {near}""")  # fmt: skip
        (folder / name).mkdir()
        env = {key: value for key, value in os.environ.items() if "KEY" not in key} | {
            "CORDON_DIR": str(folder / name)
        }
        hosts[name] = Cordon(["nsenter", f"--net=/run/netns/{name}"], env, cordon.started)
        hosts[name].configure("")
        hosts[name]("up", check=True)
        client = {"enabled": True, "servers": [SERVER], "network_interface": "eth0", "memory_total_mb": 1024}
        client |= {"options": {"fingerprint.denylist": NO_CLOUDS, "driver.allowlist": "raw_exec"}}
        start_agent(
            hosts[name],
            folder / name,
            far,
            {"client": client, "plugin": [{"raw_exec": {"config": {"enabled": True}}}]},
        )
    eventually(lambda: [node["Status"] for node in api("nodes")] == ["ready"] * 2, 90)
    yield hosts
    for name, host in hosts.items():
        host("down")
        call("umount", folder / name / "bpf")
    cordon.stop_all()
    call("sh", "-c", f"findmnt -rno TARGET | grep ^{folder} | xargs -r umount -l")


def dispatch(script):
    return nomad("job", "dispatch", "-detach", "cordon", "-", input=script).split()[4]


def allocations(job, status):
    return [entry for entry in api(f"job/{job}/allocations") if entry["ClientStatus"] == status]


def test_dispatched_runs_across_two_hosts(clients):
    nomad("var", "put", "nomad/jobs/cordon", f"ANTHROPIC_API_KEY={KEY}")
    nomad("job", "run", "-var", "memory=256", "-var", "cpu=500", TOP / "packaging/cordon.nomad.hcl")
    jobs = [dispatch(f"{curl()}; head -n 1 /proc/meminfo; nproc; env") for _ in range(20)]
    finished = [eventually(lambda job=job: allocations(job, "complete"), 180)[0] for job in jobs]
    assert {entry["NodeName"] for entry in finished} == {"one", "two"}
    for entry in finished:
        output = nomad("alloc", "logs", "-task", "agent", entry["ID"])
        assert ("Hello from the mock" in output, "262144 kB\n1\n" in output, KEY in output) == (
            True,
            True,
            False,
        )
        assert json.loads(nomad("alloc", "fs", entry["ID"], "alloc/report.json"))["calls"] == 1

    def start(script):
        job = dispatch(script)
        (running,) = eventually(lambda: allocations(job, "running"), 60)
        eventually(clients[running["NodeName"]].ps)
        return running

    cancelled = start("trap '' TERM; sleep 600")
    nomad("job", "stop", "-detach", cancelled["JobID"])
    eventually(lambda: not clients[cancelled["NodeName"]].ps(), 60)

    stranded = start("sleep 600")
    call("ip", "link", "set", stranded["NodeName"], "down")
    eventually(lambda: not clients[stranded["NodeName"]].ps(), 120)
    (other,) = set(clients) - {stranded["NodeName"]}
    eventually(clients[other].ps, 180)
    nomad("job", "stop", "-detach", stranded["JobID"])
    eventually(lambda: not clients[other].ps(), 60)
