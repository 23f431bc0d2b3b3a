// One step of the test on Kubernetes, with the stock SDK: node cluster.mjs STEP [ID…]. It prints JSON.
import { Sandbox, Template } from "e2b";

const [step, ...ids] = process.argv.slice(2);
const patient = { requestTimeoutMs: 300_000, timeoutMs: 3_000_000 };
const output = async (sandbox, command) => (await sandbox.commands.run(command, patient)).stdout.trim();
// It counts the times that it is asked, in its memory alone.
const counter = `
import itertools, socket
server = socket.create_server(("127.0.0.1", 8000))
for number in itertools.count(1):
    with server.accept()[0] as client:
        client.sendall(b"%d" % number)`;
const count = (sandbox) => output(sandbox, "until cat 2>/dev/null </dev/tcp/127.0.0.1/8000; do sleep 0.2; done");

const steps = {
  async create() {
    const make = async () => {
      const sandbox = await Sandbox.create(patient);
      await sandbox.files.write("count.py", counter, patient);
      await output(sandbox, "setsid python3 count.py >/dev/null 2>&1 </dev/null &");
      return [sandbox.sandboxId, await count(sandbox)];
    };
    return Object.fromEntries(await Promise.all(Array.from({ length: Number(ids[0]) }, make)));
  },
  async count() {
    const ask = async (id) => [id, await Sandbox.connect(id, patient).then(count).catch((error) => error.message)];
    return Object.fromEntries(await Promise.all(ids.map(ask)));
  },
  list: async () => (await Sandbox.list().nextItems()).map((sandbox) => sandbox.sandboxId),
  run: async () => output(await Sandbox.connect(ids[0], patient), `${ids[1]} || true`),
  kill: () => Promise.all(ids.map((id) => Sandbox.kill(id))),
  async build() {
    await Template.build(Template().fromBaseImage().copy("package.json", "/home/user/").runCmd("touch built"), "made");
    const look = async () => {
      const sandbox = await Sandbox.create("made", patient);
      const found = await output(sandbox, "ls built package.json");
      await sandbox.kill();
      return found;
    };
    return Promise.all(Array.from({ length: 6 }, look));
  },
};
console.log(JSON.stringify(await steps[step]()));
