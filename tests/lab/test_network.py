"""P2 and P3: a run reaches its own gateway and nothing else."""

import json
import os
import re
import signal
import socket
import struct
import subprocess

import pytest

from harness import TOP, Cordon, call, daemon_pid, eventually, read_line

HOST_PORT = 7000
LISTEN = f"""
import socket, time
listener = socket.create_server(("0.0.0.0", {HOST_PORT}))
print("listening", flush=True)
time.sleep(120)
"""
PROBE = """
import socket, sys
from concurrent.futures import ThreadPoolExecutor
def reaches(target):
    name, address, port = target.split(":")
    try:
        socket.create_connection((address, int(port)), 1.5)
        return name
    except OSError:
        return ""
print(*ThreadPoolExecutor(9).map(reaches, sys.argv[1:]))
"""


def stop_repairs(host):
    """The netplane would put back what a test takes away. The fixture lets it go on."""
    os.kill(daemon_pid(host, "netplane"), signal.SIGSTOP)


def remove_ebpf(host, run):
    stop_repairs(host)
    host.host("tc", "qdisc", "del", "dev", run.link, "clsact")


def remove_nftables(host):
    stop_repairs(host)
    host.host("nft", "flush", "ruleset")


def resume_repairs(host):
    os.kill(daemon_pid(host, "netplane"), signal.SIGCONT)


@pytest.fixture
def neighbours(scratch_host):
    """Two runs and a host service, on a host that forwards packets. Also gives every target but the first run."""
    scratch_host.host("sysctl", "-w", "net.ipv4.ip_forward=1")
    scratch_host.host("ip", "address", "add", "198.51.100.1/32", "dev", "lo")
    service = subprocess.Popen([*scratch_host.prefix, "python3", "-c", LISTEN], stdout=subprocess.PIPE)
    run, sibling = scratch_host.live(), scratch_host.live()
    sibling.send(f"python3 -c '{LISTEN}'")
    assert read_line(service.stdout) == read_line(sibling.process.stdout) == "listening"
    targets = [
        f"own-gateway:{run.gateway_address}:{run.gateway_port}",
        f"sibling-gateway:{sibling.gateway_address}:{sibling.gateway_port}",
        f"sibling-sandbox:{sibling.address}:{HOST_PORT}",
        f"host-at-gateway-address:{run.gateway_address}:{HOST_PORT}",
        f"host-at-other-address:198.51.100.1:{HOST_PORT}",
    ]
    yield run, sibling, targets
    resume_repairs(scratch_host)
    service.kill()
    service.communicate()


def names(targets):
    return [target.split(":")[0] for target in targets]


def reached_from(run, targets):
    return run.sh(f"python3 -c '{PROBE}' {' '.join(targets)}").split()


@pytest.mark.parametrize("layers", ["both", "ebpf", "nftables"])
def test_each_layer_holds_alone(scratch_host, neighbours, layers):
    run, sibling, targets = neighbours
    if layers == "ebpf":
        remove_nftables(scratch_host)
    if layers == "nftables":
        remove_ebpf(scratch_host, run)
        remove_ebpf(scratch_host, sibling)
    assert reached_from(run, targets) == ["own-gateway"]
    resume_repairs(scratch_host)
    if layers != "nftables":
        assert "(destination: 1, host-port: 1, sibling: 2)" in run.end()


@pytest.mark.parametrize("removed", ["", "ebpf", "nftables", "ebpf nftables"])
def test_a_steered_address_never_leads_to_a_host_service(scratch_host, neighbours, removed):
    run = neighbours[0]
    if "ebpf" in removed:
        remove_ebpf(scratch_host, run)
    if "nftables" in removed:
        remove_nftables(scratch_host)
    steered = run.address.removesuffix("2") + "200" if "ebpf" in removed else "11.99.0.200"
    run.sh(
        f'python3 -c \'import socket; socket.create_connection(("{steered}", {HOST_PORT}), 2).send(b"?")\''
    )
    backlog = scratch_host.host("ss", "-Hltn", f"sport = {HOST_PORT}").stdout.split()[1]
    assert (run.status, backlog) == (
        0,
        "1" if removed == "ebpf nftables" else "0",
    )  # The last is the control.


def test_control_a_filter_inside_the_namespace_stops_nothing(scratch_host, neighbours):
    run, sibling, targets = neighbours
    remove_nftables(scratch_host)
    remove_ebpf(scratch_host, run)
    remove_ebpf(scratch_host, sibling)
    hooks = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; policy drop; }}\n"
        for hook in ["input", "output"]
    )
    call(
        "nsenter",
        "-n",
        "-t",
        run.pid_of("runsc-sandbox"),
        "nft",
        "-f",
        "-",
        input=f"table inet t {{\n{hooks}}}",
    )
    assert reached_from(run, targets) == names(targets)


def test_other_local_users_reach_neither_gateway_nor_sandbox(scratch_host, neighbours):
    _, sibling, targets = neighbours

    def reached():
        return scratch_host.as_user(2002).host("/usr/bin/python3", "-c", PROBE, *targets[:3]).stdout.split()

    assert reached() == []
    remove_nftables(scratch_host)
    remove_ebpf(scratch_host, sibling)
    assert reached() == names(targets[:3])


def frames_from(run):
    """Frames that gVisor would never send, but a compromised Sentry could. Only the first two are proper."""
    own, gateway = socket.inet_aton(run.address), socket.inet_aton(run.gateway_address)
    mac, other = b"\x02\xc0" + own, own[:3] + b"\x09"

    def ether(kind, payload, source=mac):
        return b"\x02\xc0" + gateway + source + struct.pack("!H", kind) + payload

    def tcp(source=own, fragment=0, options=b"", size=20):
        segment = struct.pack("!HHIIHHI", 5555, run.gateway_port, 0, 0, 0x5004, 0, 0)[:size]
        length = 20 + len(options)
        header = struct.pack("!BBHHHBBH", 0x40 + length // 4, 0, length + size, 0, fragment, 64, 6, 0)
        return header + source + gateway + options + segment

    def arp(sender=own, target=gateway):
        return struct.pack("!HHBBH", 1, 0x0800, 6, 4, 1) + mac + sender + bytes(6) + target

    return [
        ("", ether(0x0800, tcp())),
        ("", ether(0x0806, arp())),
        ("forged-mac", ether(0x0800, tcp(), source=b"\x02" + bytes(5))),
        ("forged-address", ether(0x0800, tcp(source=other))),
        ("forged-address", ether(0x0806, arp(sender=other))),
        ("arp", ether(0x0806, arp(target=other))),
        ("ipv6", ether(0x86DD, b"\x60" + bytes(39))),
        ("vlan", ether(0x8100, b"\x00\x00\x08\x00" + tcp())),
        ("vlan", ether(0x88A8, b"\x00\x07\x08\x00" + tcp())),
        ("fragment", ether(0x0800, tcp(fragment=0x2000))),
        ("ip-options", ether(0x0800, tcp(options=b"\x01" * 4))),
        ("truncated", ether(0x0800, tcp(size=8))),
        ("truncated", ether(0x0800, tcp()[:10])),
    ]


def inject(run, frames):
    program = (
        "import socket, sys\ns = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)\ns.bind(('eth0', 0))\n"
    )
    program += "for frame in sys.argv[1:]: s.send(bytes.fromhex(frame))"
    call(
        "nsenter",
        "-n",
        "-t",
        run.pid_of("runsc-sandbox"),
        "python3",
        "-c",
        program,
        *[f.hex() for _, f in frames],
    )


def test_raw_frames_are_dropped_by_ebpf_and_counted_by_reason(cordon):
    run = cordon.live()
    inject(run, frames_from(run))
    counts = (
        "arp: 1, forged-address: 2, forged-mac: 1, fragment: 1, ip-options: 1, ipv6: 1, truncated: 2, vlan: 2"
    )
    assert f"blocked 11 packets ({counts})" in run.end()


def test_raw_frames_are_dropped_by_nftables_alone(cordon):
    run = cordon.live()
    remove_ebpf(cordon, run)
    inject(run, frames_from(run))
    chain = call("nft", "list", "chain", "netdev", "cordon", run.link).stdout
    resume_repairs(cordon)
    assert re.search(r"packets (\d+) bytes \d+ drop", chain)[1] == "11"


def test_a_refused_connection_or_name_fails_at_once(cordon):
    result = cordon.sh("curl -m 20 203.0.113.10:443; echo $?; curl -m 20 api.anthropic.com; echo $?")
    assert result.stdout.split() == ["7", "6"]  # Refused and unresolved; a hang would be 28.


def test_the_next_run_on_a_subnet_gets_nothing_of_the_last(scratch_host):
    host = scratch_host
    flood = "import socket; socket.create_server(('', 7000)).accept()[0].sendall(bytes(64 << 20))"
    host.spawn_program("python3", "-c", flood)
    last = host.live("--allow", "host.cordon.internal:7000")
    last.send(
        "bash -c 'cat </dev/tcp/host.cordon.internal/7000' | (head -c 1 >/dev/null; sleep 1; echo stalled; sleep 99)"
    )
    read_line(last.process.stdout)
    host("kill", last.id, check=True)
    eventually(lambda: not list(host.dir.glob("run/leases/*")))
    following = host.live()
    assert following.address == last.address
    following.sh("sleep 3")
    assert following.end() == ""  # It would have answered a stray segment with a reset, which is dropped.


def test_inspect_shows_the_filter_the_rules_and_the_counters(cordon):
    other, run = cordon.live(), cordon.live()
    run.sh(f"curl {other.gateway}")
    other.sh(f"curl {other.gateway_address}:22")
    shown = call(TOP / "tools/inspect", run.id).stdout
    assert re.search(rf"{run.link}.* clsact/ingress cordon_fence", shown)
    assert re.search(r"reason: DROP_SIBLING\W+value: 1", shown)
    assert "DROP_HOST_PORT" not in shown
    assert f"ip daddr {run.gateway_address} tcp dport {run.gateway_port}" in shown


def test_a_host_firewall_that_drops_input_is_named_with_its_mend(scratch_host):
    scratch_host.host(
        "nft", "add table inet fw; add chain inet fw in { type filter hook input priority 0; policy drop; }"
    )
    result = scratch_host.sh("echo started")
    assert (result.returncode, result.stdout) == (125, "")
    mend = result.stderr.split("sudo ")[1].strip()

    doctor = scratch_host("doctor", "--json")
    assert doctor.returncode == 1
    assert [finding["check"] for finding in json.loads(doctor.stdout) if mend in finding["detail"]] == [
        "firewall"
    ]
    scratch_host.host("sh", "-c", mend)
    assert scratch_host("doctor").returncode == 0


@pytest.mark.parametrize("policy", ["drop", "accept"])
def test_the_forward_policy_makes_no_difference(scratch_host, neighbours, policy):
    run, _, targets = neighbours
    chain = f"{{ type filter hook forward priority 0; policy {policy}; }}"
    scratch_host.host("nft", f"add table ip filter; add chain ip filter FORWARD {chain}")
    assert reached_from(run, targets) == ["own-gateway"]


def test_a_subnet_that_the_host_routes_is_skipped(scratch_host):
    scratch_host.host("ip", "route", "add", "10.42.0.0/24", "dev", "lo")
    scratch_host.host("ip", "route", "add", "10.42.1.128/25", "dev", "lo", "table", "7")
    assert scratch_host.live().address == "10.42.2.2"
    assert "the host routes 10.42.1.128/25, 10.42.0.0/24" in scratch_host("doctor").stdout


ASK_GATEWAY = "curl -sSm 5 $CORDON_GATEWAY; dig +short +tries=1 example.org | wc -l"
ANSWERS = "cordon: this is your run's gateway\n1"


def connect_vpn(host, network):
    """As Tailscale does: a table of its own, consulted before the main one."""
    host.host("sh", "-ec", f"""
        ip link add vpn type veth peer name far; ip link set far up; ip link set vpn up
        ip route add {network} dev vpn table 52; ip rule add pref 5270 lookup 52
        sysctl -w net.ipv4.conf.all.rp_filter=1""")  # fmt: skip


@pytest.mark.parametrize(("network", "address"), [("default", "10.42.1.2"), ("10.0.0.0/8", "172.29.0.2")])
def test_runs_work_beside_a_vpn_that_connects_at_any_time(scratch_host, network, address):
    host = scratch_host
    earlier = host.live("--allow", "example.org")
    connect_vpn(host, network)
    rules = host.host("ip", "rule").stdout
    later = host.live("--allow", "example.org")
    assert (later.address, earlier.sh(ASK_GATEWAY), later.sh(ASK_GATEWAY)) == (address, ANSWERS, ANSWERS)
    assert reached_from(later, [f"sibling:{earlier.gateway_address}:{earlier.gateway_port}"]) == []
    assert host("doctor").returncode == 0

    # The control: without its route in the local table, a run's replies go to the VPN.
    host.host("ip", "route", "delete", earlier.address, "table", "local")
    assert "timed out" in earlier.sh("curl -sSm 1 $CORDON_GATEWAY")
    earlier.end()
    later.end()
    eventually(lambda: "cordon" not in host.host("ip", "route", "show", "table", "all").stdout)
    assert host.host("ip", "rule").stdout == rules


def test_a_configured_pool_that_a_vpn_covers_is_named_with_one_that_works(scratch_host):
    scratch_host.configure("pool = '10.42.0.0/16'")
    connect_vpn(scratch_host, "10.0.0.0/8")
    refused = scratch_host.sh("true")
    assert (refused.returncode, "the host routes or denies 10.0.0.0/8" in refused.stderr) == (125, True)
    scratch_host("down", check=True)
    scratch_host.configure(re.search(r'pool = ".*"', refused.stderr)[0])
    assert scratch_host.sh("true").returncode == 0


def test_the_advice_for_firewalld_holds_now_and_after_a_reboot(scratch_host):
    chain = "filter_INPUT { type filter hook input priority 10; policy drop; }"
    scratch_host.host("nft", f"add table inet firewalld; add chain inet firewalld {chain}")
    trust = "sudo firewall-cmd --zone=trusted --add-interface=cordon-+"
    assert f"{trust} && {trust} --permanent\n" in scratch_host.sh("true").stderr


def test_what_the_host_denies_no_policy_can_allow(cordon, scratch_host, resolve):
    resolve("inner.example.org", "10.9.0.10")
    scratch_host.configure('deny = ["10.9.0.0/24"]')
    flags = "--allow-private", "inner.example.org", "--allow", "open.example.org"
    script = "for host in inner open; do curl -sm 9 https://$host.example.org; done"
    assert cordon.sh(script, *flags).stdout.count("hello from") == 2
    scratch_host("up", check=True)
    with_uplink = Cordon(env=scratch_host.env)
    assert with_uplink.sh(script, *flags).stdout == "hello from open.example.org\n"


def test_the_pool_is_configurable_and_says_when_it_is_used_up(scratch_host):
    scratch_host.configure('pool = "10.99.5.0/24"\n')
    run = scratch_host.live()
    assert run.address == "10.99.5.2"
    refused = scratch_host.sh("true")
    assert refused.returncode == 125
    assert "set another `pool`" in refused.stderr
    run.end()
    eventually(lambda: scratch_host.sh("true").returncode == 0)


def test_a_second_instance_cannot_take_over_the_network(cordon, folder):
    result = cordon("up", env={"CORDON_DIR": folder})
    assert "another Cordon instance uses this network namespace" in result.stderr
    assert cordon.sh("true").returncode == 0
