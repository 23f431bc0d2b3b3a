// Does the job that each line of its input names, with the size that follows, and prints the milliseconds that it took.
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { Sandbox } from "e2b";

const live = await Sandbox.create({ timeoutMs: 3_600_000 });

const jobs = {
  async life() {
    const sandbox = await Sandbox.create();
    await sandbox.commands.run("true");
    await sandbox.kill();
  },
  command: () => live.commands.run("true"),
  write: (size) => live.files.write(`/tmp/${size}`, new Blob([new Uint8Array(size)])),
  read: (size) => live.files.read(`/tmp/${size}`, { format: "bytes" }),
  output: (size) => live.commands.run(`head -c ${size} /dev/zero | tr '\\0' a`),
  fill: (count) => live.commands.run(`mkdir /tmp/d${count} && cd /tmp/d${count} && seq ${count} | xargs touch`),
  list: async (count) => assert.equal((await live.files.list(`/tmp/d${count}`)).length, count),
  async gibibyte() {
    const piece = new Uint8Array(1 << 20);
    const patience = { requestTimeoutMs: 600_000 };
    await live.files.write("/tmp/large", new Blob(Array(1024).fill(new Blob([piece]))), patience);
    let size = 0;
    for await (const part of await live.files.read("/tmp/large", { format: "stream", ...patience })) size += part.length;
    assert.equal(size, 1 << 30);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const [job, size] = line.split(" ");
  const started = performance.now();
  await jobs[job](Number(size));
  console.log(performance.now() - started);
}
await live.kill();
