// The stock code interpreter against `cordon serve`: node interpreter.mjs PACKAGE
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

const { Sandbox } = await import(process.argv[2]);

test("cells keep their state, draw charts, and go on in a fork", async () => {
  const sandbox = await Sandbox.create({ envs: { A: "1" } });
  await sandbox.runCode("import os; x = 41");
  const cell = await sandbox.runCode("print(os.environ['A'], os.environ['B']); x + 1", { envs: { B: "2" } });
  assert.deepEqual([cell.text, cell.logs.stdout], ["42", ["1 2\n"]]);
  assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");
  const chart = await sandbox.runCode("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()");
  assert.equal(Buffer.from(chart.results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  assert.deepEqual((await sandbox.runCode("echo $A", { language: "bash" })).logs.stdout, ["1\n"]);

  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  assert.equal((await sandbox.runCode("x", { context })).error.name, "NameError");
  await sandbox.removeCodeContext(context);
  // The second is given up while it waits for its turn, before its kernel can be interrupted.
  const giveUp = (timeoutMs) => assert.rejects(sandbox.runCode("while True: pass", { timeoutMs }), { name: "TimeoutError" });
  await Promise.all([giveUp(3000), sleep(500).then(() => giveUp(500))]);
  assert.equal((await sandbox.runCode("x")).text, "41");
  await giveUp(500);

  const [fork] = await sandbox.fork();
  assert.equal((await fork.runCode("x")).text, "41");
  await Promise.all([sandbox.kill(), fork.kill()]);
});
