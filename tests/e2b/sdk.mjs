// The stock SDK against `cordon serve`: node sdk.mjs PACKAGE
import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, writeFileSync } from "node:fs";
import { get } from "node:http";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const { Sandbox, Template, Volume, waitForPort } = await import(process.argv[2]);
const unique = process.argv[2];

const output = async (sandbox, command, options) => (await sandbox.commands.run(command, options)).stdout.trim();

async function until(probe) {
  for (let tries = 0; !(await probe()); tries++) {
    assert.ok(tries < 400, "it never came true");
    await sleep(50);
  }
}

// The lab resolves no name to the server, so this gives the Host itself.
const fetchPort = (host, path = "/") =>
  new Promise((resolve, reject) =>
    get(process.env.E2B_API_URL + path, { headers: { host } }, async (reply) =>
      resolve([reply.statusCode, Buffer.concat(await reply.toArray()).toString()]),
    ).on("error", reject),
  );

function sandboxTest(name, options, body) {
  test(name, async () => {
    const sandbox = await Sandbox.create(options);
    try {
      await body(sandbox);
    } finally {
      await sandbox.kill();
    }
  });
}

sandboxTest("commands", { envs: { A: "1" } }, async (sandbox) => {
  assert.equal(await output(sandbox, "echo $A$B $(whoami) $PWD; sudo whoami", { envs: { B: "2" } }), "12 user /home/user\nroot");
  assert.equal(await output(sandbox, "echo $HOME", { user: "root" }), "/root");
  await assert.rejects(sandbox.commands.run("echo no >&2; exit 7"), { exitCode: 7, stderr: "no\n" });
  await assert.rejects(sandbox.commands.run("true", { user: "nobody-at-all" }), /invalid username/);
  await assert.rejects(sandbox.commands.run("sleep 99", { timeoutMs: 300 }), { name: "TimeoutError" });
  await until(async () => (await sandbox.commands.list()).length === 0);
  assert.equal((await output(sandbox, "seq 500000")).split("\n").length, 500000);

  const cat = await sandbox.commands.run("cat", { background: true, stdin: true });
  await cat.disconnect();
  const again = await sandbox.commands.connect(cat.pid);
  await sandbox.commands.sendStdin(cat.pid, "é");
  await sandbox.commands.closeStdin(cat.pid);
  assert.equal((await again.wait()).stdout, "é");
  const sleeper = await sandbox.commands.run("sleep 99", { background: true });
  assert.deepEqual([await sleeper.kill(), await sandbox.commands.kill(999999)], [true, false]);
});

sandboxTest("a terminal", {}, async (sandbox) => {
  let screen = "";
  const shell = await sandbox.pty.create({ cols: 80, rows: 24, onData: (bytes) => (screen += Buffer.from(bytes)) });
  await sandbox.pty.resize(shell.pid, { cols: 100, rows: 30 });
  await sandbox.pty.sendInput(shell.pid, Buffer.from("stty size; exit\n"));
  await shell.wait();
  assert.match(screen, /30 100/);
});

sandboxTest("files", {}, async ({ files, commands }) => {
  const events = [];
  await files.makeDir("d");
  const watch = await files.watchDir("d", (event) => events.push(`${event.type} ${event.name}`), { recursive: true });
  const large = Buffer.alloc(5 << 20, "\r\n--");
  await files.write([{ path: "d/e/a b+c", data: large }, { path: "d/empty", data: "" }]);
  assert.ok(large.equals(await files.read("d/e/a b+c", { format: "bytes" })));
  await files.write("d/packed", "text", { gzip: true, metadata: { by: "me" } });
  const moved = await files.rename("d/packed", "d/moved");
  assert.deepEqual([moved.owner, moved.size, moved.metadata], ["user", 4, { by: "me" }]);
  assert.deepEqual((await files.list("d", { depth: 2 })).map((entry) => entry.name), ["e", "a b+c", "empty", "moved"]);
  await until(() => events.includes("write packed"));
  await watch.stop();
  await files.remove("d");
  assert.equal(await files.exists("d"), false);
  await assert.rejects(files.read("d/moved"), { name: "FileNotFoundError" });
  await files.write("/app/anywhere", "");
  assert.equal((await files.getInfo("/app/anywhere")).owner, "user");
  await assert.rejects(files.write("/app/anywhere/below", ""), /Not a directory/);
});

sandboxTest("signed URLs and ports", {}, async (sandbox) => {
  const form = new FormData();
  form.append("file", "<script>");
  await fetch(await sandbox.uploadUrl("page.html"), { method: "POST", body: form });
  const url = await sandbox.downloadUrl("page.html", { useSignatureExpiration: 60 });
  const reply = await fetch(url);
  assert.deepEqual([await reply.text(), reply.headers.get("content-type")], ["<script>", "application/octet-stream"]);
  assert.equal((await fetch(url.replace("page.html", "other"))).status, 401);
  assert.equal((await fetch(await sandbox.downloadUrl("page.html", { useSignatureExpiration: -9 }))).status, 401);

  assert.match((await fetchPort(sandbox.getHost(8000)))[1], /port is not open/);
  await sandbox.commands.run("python -m http.server 8000", { background: true });
  await until(async () => (await fetchPort(sandbox.getHost(8000), "/page.html"))[1] === "<script>");
});

sandboxTest("pause, snapshots and forks", { metadata: { of: unique } }, async (sandbox) => {
  const { pid } = await sandbox.commands.run("sleep 999", { background: true });
  const pids = async (one) => (await one.commands.list()).map((process) => process.pid);
  await sandbox.files.write("note", "first");
  assert.deepEqual([await sandbox.pause(), await sandbox.pause(), await sandbox.isRunning()], [true, false, false]);
  const paused = await Sandbox.list({ query: { state: ["paused"], metadata: { of: unique } } }).nextItems();
  assert.deepEqual(paused.map((one) => one.sandboxId), [sandbox.sandboxId]);
  await sandbox.connect();

  const { snapshotId } = await sandbox.createSnapshot({ name: `saved-${unique}` });
  const copies = [await Sandbox.create(snapshotId), ...(await sandbox.fork({ count: 2 }))];
  await sandbox.files.write("note", "second");
  for (const copy of copies) {
    assert.deepEqual([await pids(copy), await copy.files.read("note")], [[pid], "first"]);
    await copy.kill();
  }
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false]);

  await sandbox.pause({ keepMemory: false });
  await sandbox.connect();
  assert.deepEqual([await pids(sandbox), await sandbox.files.read("note")], [[], "second"]);
  assert.ok((await sandbox.getMetrics())[0].memUsed > 0);
});

sandboxTest("time limits", { lifecycle: { onTimeout: "pause", autoResume: true } }, async (sandbox) => {
  const short = await Sandbox.create({ timeoutMs: 1000 });
  await sandbox.files.write("note", "kept");
  await sandbox.setTimeout(1000);
  await until(async () => (await sandbox.getInfo()).state === "paused" && !(await short.isRunning()));
  assert.equal(await sandbox.files.read("note"), "kept");
  assert.equal(await short.kill(), false);
});

sandboxTest("network rules", {}, async (sandbox) => {
  const reach = () => output(sandbox, "for h in a.example.org b.example.org; do curl -so /dev/null -w '%{http_code} ' https://$h; done; true");
  assert.equal(await reach(), "200 200");
  await sandbox.updateNetwork({ allowOut: ["b.example.org"], denyOut: ["0.0.0.0/0"] });
  assert.equal(await reach(), "000 200");
  await assert.rejects(sandbox.updateNetwork({ allowOut: ["github.com"] }), /can only narrow/);
  await assert.rejects(Sandbox.create({ network: { egressProxy: { address: "a:1" } } }), /does not serve `egressProxy`/);
});

test("many calls at once", async () => {
  const volumes = await Promise.all(Array.from({ length: 30 }, (_, n) => Volume.create(`many-${n}`, { retries: 0 })));
  assert.equal(new Set(volumes.map((volume) => volume.volumeId)).size, 30);
});

test("volumes", async () => {
  const volume = await Volume.create(`data-${unique}`);
  await volume.writeFile("/in/note", "from outside");
  const sandbox = await Sandbox.create({ volumeMounts: { "/data": volume } });
  await sandbox.commands.run("cp /data/in/note /data/copy; ln -s /etc /data/link");
  assert.equal(await output(sandbox, "cat /data/copy"), "from outside");
  await sandbox.kill();
  assert.equal(await volume.readFile("/copy"), "from outside");
  assert.deepEqual((await volume.list("/")).map((entry) => entry.type), ["file", "directory", "symlink"]);
  await assert.rejects(volume.readFile("/link/passwd"));
  await volume.remove("/in");
  assert.deepEqual([await volume.exists("/in"), await Volume.destroy(volume.volumeId)], [false, true]);
});

test("a template from the builder", async () => {
  const context = mkdtempSync(`${tmpdir()}/context-`);
  mkdirSync(`${context}/site`);
  writeFileSync(`${context}/site/index.html`, "built");
  const template = Template({ fileContextPath: context })
    .fromBaseImage()
    .setWorkdir("/app")
    .copy("site", "www")
    .setEnvs({ MARK: "set" })
    .runCmd("echo $MARK > mark")
    .setStartCmd("python3 -m http.server -d www 8000", waitForPort(8000));
  await Template.build(template, `site-${unique}`);
  const sandbox = await Sandbox.create(`site-${unique}`);
  assert.equal(await output(sandbox, "cat mark; echo $MARK; curl -s localhost:8000"), "set\nset\nbuilt");
  await sandbox.kill();
  await assert.rejects(Template.build(Template().fromImage("debian").runCmd("cat /etc/debian_version; exit 3"), "bad"), /exit status 3/);
  await assert.rejects(Template.build(Template().fromImage("/etc"), "bad"), /may not use the image/);
});
