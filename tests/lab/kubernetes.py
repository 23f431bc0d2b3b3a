"""A real Kubernetes cluster in the lab: the control plane on its host, and each node in namespaces of its own."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from harness import TOP, call, eventually

PROGRAMS = TOP / "build/conda/kubernetes/bin"
CONTROL = "203.0.113.1"
# As k3s has them. The pods' is also Cordon's default pool.
PODS, SERVICES, NODES = "10.42.0.0/16", "10.43.0.0/16", "192.0.2.0/24"
IMAGE = "registry.test/cordon:cordon"
SHARED = "/srv/shared"
# The kubelet would set these for the whole machine. It is shown the values that it wants, and can write none.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def make_certificate(stem, names):
    call("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
         "-subj", "/CN=lab", "-addext", f"subjectAltName={names}", "-keyout", f"{stem}.key", "-out", f"{stem}.crt")  # fmt: skip


class Node:
    def __init__(self, cluster, name, number):
        self.cluster, self.name = cluster, name
        self.folder = cluster.folder / name
        self.gateway, self.address = (f"192.0.2.{4 * number + end}" for end in (1, 2))
        self.pods = f"10.42.{number}.0/24"
        self.folder.mkdir()

    def run(self, *command):
        return call(*self.enter, *command)

    def start(self):
        self.connect()
        self.make_namespaces()
        # The shared storage is a network file system, so it hangs for a node that is cut off.
        options = "directport=2222,allow_other,dir_cache=no,attr_timeout=0,entry_timeout=0"
        self.spawn("sshfs", "-f", "-o", options, f"{CONTROL}:{self.cluster.shared}", SHARED)
        self.start_containerd()
        self.start_kubelet()

    def spawn(self, *command):
        self.cluster.spawn(*command, enter=self.enter, folder=self.folder)

    def connect(self):
        call("sh", "-ec", f"""ip netns add {self.name}; ip link add {self.name} type veth peer name eth0 netns {self.name}
            ip address add {self.gateway}/30 dev {self.name}; ip link set {self.name} up
            ip route add {self.pods} via {self.address}
            nsenter --net=/run/netns/{self.name} sh -ec 'ip address add {self.address}/30 dev eth0; ip link set eth0 up
                ip link set lo up; ip route add default via {self.gateway}; sysctl -w net.ipv4.ip_forward=1'""")  # fmt: skip

    def make_namespaces(self):
        holder = self.cluster.spawn(
            "unshare", "--mount", "--uts", "sh", "-c", "touch ready; exec sleep infinity",
            enter=["nsenter", f"--net=/run/netns/{self.name}"], folder=self.folder,
        )  # fmt: skip
        eventually((self.folder / "ready").exists)
        self.enter = ["nsenter", f"--target={holder.pid}", "--mount", "--uts", "--net"]
        script = [
            f"hostname {self.name}; cd {self.folder}; mkdir lib log; mount --bind lib /var/lib; mount --bind log /var/log",
            f"mount -t tmpfs node /run; mount -t tmpfs node /srv; mkdir {SHARED}",
            "mount --bind /proc/sys /proc/sys; mount --bind /proc/sys/net /proc/sys/net",
            "mount -o remount,bind,ro /proc/sys",
        ]
        for number, (name, value) in enumerate(KERNEL_SETTINGS.items()):
            script.append(f"echo {value} >/run/{number}; mount --bind /run/{number} /proc/sys/{name}")
        self.run("sh", "-ec", "\n".join([*script, "mount --make-rshared /"]))

    def start_containerd(self):
        network = {
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": self.pods, "routes": [{"dst": "0.0.0.0/0"}]},
        }
        (self.folder / "cni").mkdir()
        (self.folder / "cni/lab.conflist").write_text(
            json.dumps({"cniVersion": "0.4.0", "name": "lab", "plugins": [network]})
        )
        (self.folder / "containerd.toml").write_text(f"""version = 2
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "registry.test/pause:pause"
            restrict_oom_score_adj = true
            disable_hugetlb_controller = true
            cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{self.folder}/cni" }}""")
        self.spawn("containerd", "--config", self.folder / "containerd.toml")
        eventually(lambda: call(*self.enter, "ctr", "version", check=False).returncode == 0)
        for name, archive in [("pause", self.cluster.pause), ("cordon", TOP / "build/cordon-image.tar")]:
            self.run(
                "ctr", "-n", "k8s.io", "images", "import", "--base-name", f"registry.test/{name}", archive
            )

    def start_kubelet(self):
        kubelet = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "protectKernelDefaults": True,
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100,
            "volumePluginDir": "/var/lib/kubelet/plugins",
            "syncFrequency": "5s",
            "oomScoreAdj": 0,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
        }
        (self.folder / "kubelet.json").write_text(json.dumps(kubelet))
        access = f"--kubeconfig={self.cluster.access}"
        self.spawn("kubelet", access, f"--config={self.folder}/kubelet.json", f"--node-ip={self.address}")
        # With no limit on connections, it leaves the machine's own alone.
        self.spawn(
            "kube-proxy", access, f"--cluster-cidr={PODS}", "--conntrack-max-per-core=0", "--oom-score-adj=0"
        )

    def cut_off(self):
        rules = f"type filter hook prerouting priority 0; iifname {self.name} drop;"
        call("nft", "--file=-", input=f"table ip cut {{ chain silence {{ {rules} }}; }}\n")

    def reconnect(self):
        call("nft", "delete table ip cut", check=False)


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.shared = folder / "shared"
        self.access = folder / "kubeconfig"
        self.env = {
            "PATH": f"{PROGRAMS}:{os.environ['PATH']}",
            "HOME": str(folder),
            "KUBECONFIG": str(self.access),
        }
        self.processes = []
        self.nodes = {}

    def spawn(self, *command, enter=(), folder=None):
        folder = folder or self.folder
        with (folder / f"{command[0]}.log").open("w") as log:
            words = [*enter, *map(str, command)]
            self.processes.append(
                subprocess.Popen(
                    words, env=self.env, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
            )
        return self.processes[-1]

    def wait_for(self, probe, seconds=120):
        """Fails at once if a part of the cluster has ended."""

        def check():
            assert [process.args for process in self.processes if process.poll() is not None] == []
            time.sleep(0.5)
            return probe()

        return eventually(check, seconds)

    def tool(self, *command, **options):
        return call(*command, env=self.env, **{"timeout": 400} | options).stdout

    def kubectl(self, *arguments, **options):
        return self.tool("kubectl", *arguments, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def apply(self, kind, name, spec):
        thing = {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        self.kubectl("apply", "--filename=-", input=json.dumps(thing))

    def start(self):
        call("sysctl", "-w", "net.ipv4.ip_forward=1")
        for network in [PODS, NODES]:
            call("ip", "-n", "internet", "route", "add", network, "via", CONTROL)
        self.start_control_plane()
        self.start_storage()
        self.pause = self.make_pause_image()
        for number, name in enumerate(["one", "two"]):
            self.nodes[name] = Node(self, name, number)
            self.nodes[name].start()
        # The tests reach a Service as a pod would, through a node's kube-proxy.
        call("ip", "route", "add", SERVICES, "via", self.nodes["one"].address)
        self.wait_for(lambda: len(self.get("nodes")["items"]) == len(self.nodes))
        self.kubectl("wait", "--for=condition=Ready", "nodes", "--all", "--timeout=2m")

    def start_control_plane(self):
        make_certificate(self.folder / "api", f"IP:{CONTROL}")
        (self.folder / "tokens").write_text("lab,admin,admin,system:masters\n")
        access = {
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "users": [{"name": "lab", "user": {"token": "lab"}}],
            "clusters": [{"name": "lab", "cluster": {"server": f"https://{CONTROL}:6443", "certificate-authority": "api.crt"}}],
        }  # fmt: skip
        self.access.write_text(json.dumps(access))
        self.access.chmod(0o600)
        self.spawn("etcd")
        self.spawn(
            "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={CONTROL}",
            f"--service-cluster-ip-range={SERVICES}", "--tls-cert-file=api.crt", "--tls-private-key-file=api.key",
            "--token-auth-file=tokens", "--authorization-mode=RBAC", "--allow-privileged",
            "--service-account-issuer=lab", "--service-account-key-file=api.crt",
            "--service-account-signing-key-file=api.key", "--kubelet-preferred-address-types=InternalIP",
        )  # fmt: skip
        self.wait_for(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok")
        common = [f"--kubeconfig={self.access}", "--leader-elect=false", "--secure-port=0"]
        self.spawn("kube-scheduler", *common)
        self.spawn("kube-controller-manager", *common, "--node-monitor-grace-period=30s",
                   f"--flex-volume-plugin-dir={self.folder}/plugins")  # fmt: skip

    def start_storage(self):
        self.shared.mkdir()
        shutil.chown(self.shared, 990, 990)
        with open("/etc/passwd", "a") as users:  # The lab's own.
            users.write("storage:x:990:990::/:/bin/sh\n")
        self.spawn("socat", f"TCP-LISTEN:2222,bind={CONTROL},fork,nodelay",
                   "EXEC:setpriv --reuid=990 --regid=0 --clear-groups /usr/lib/openssh/sftp-server,nofork")  # fmt: skip
        many = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
        self.apply(
            "PersistentVolume",
            "shared",
            many | {"capacity": {"storage": "10Gi"}, "hostPath": {"path": SHARED}},
        )
        self.apply("PersistentVolumeClaim", "shared", many | {"resources": {"requests": {"storage": "10Gi"}}})

    def make_pause_image(self):
        call("sh", "-ec", """umoci init --layout pause; umoci new --image pause:pause
            umoci insert --image pause:pause "$(realpath /usr/bin/catatonit)" /pause
            umoci config --image pause:pause --config.entrypoint /pause --config.entrypoint=-P
            tar -cf pause.tar -C pause .""", cwd=self.folder)  # fmt: skip
        return self.folder / "pause.tar"

    def print_logs(self):
        for log in sorted(
            [*self.folder.glob("*.log"), *self.folder.glob("*/*.log"), *self.folder.glob("*/log/pods/*/*/*")]
        ):
            print(f"--- {log}", *log.read_text().splitlines()[-12:], sep="\n")

    def stop(self):
        # Ending the containers also removes their cgroups, which are the machine's.
        for process in self.processes:
            if "kubelet" in process.args:
                process.kill()
        for node in self.nodes.values():
            script = (
                "for id in $(ctr -n k8s.io tasks ls -q); do timeout 30 ctr -n k8s.io tasks rm -f $id; done"
            )
            call(*node.enter, "sh", "-c", script, check=False, timeout=300)
        for process in reversed(self.processes):
            process.kill()
            process.wait()
        for empty in Path("/sys/fs/cgroup").glob("*/k8s.io"):
            call("rmdir", empty, check=False)
