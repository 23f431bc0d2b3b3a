// The stock code interpreter against `cordon serve`: node interpreter.mjs PACKAGE
import assert from "node:assert/strict";
import { test } from "node:test";

const { Sandbox } = await import(process.argv[2]);

// Waits until the cell prints.
async function begin(sandbox, code, options = {}) {
  const { promise: printed, resolve } = Promise.withResolvers();
  const ended = sandbox.runCode(code, { ...options, onStdout: resolve });
  await Promise.race([printed, ended]);
  return { ended };
}

// A caller that stops reading, so that a write to it blocks. It then runs `next`.
async function flood(sandbox, fields, next) {
  const code = "import time\nwhile True: print('x' * 8_000_000, flush=True); time.sleep(1)";
  const body = JSON.stringify({ code, ...fields });
  await sandbox.files.write("/tmp/request", `POST /execute HTTP/1.0\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
  await sandbox.commands.run(`exec 3<>/dev/tcp/127.0.0.1/49999; cat /tmp/request >&3; head -c 9999 <&3 >/dev/null; ${next}`);
}

test("cells keep their state, draw charts, and go on in a fork", async () => {
  const sandbox = await Sandbox.create({ envs: { A: "1" }, timeoutMs: 600_000 });
  await sandbox.runCode("import os; x = 41");
  const cell = await sandbox.runCode("print(os.environ['A'], os.environ['B']); x + 1", { envs: { B: "2" } });
  assert.deepEqual([cell.text, cell.logs.stdout], ["42", ["1 2\n"]]);
  assert.equal((await sandbox.runCode("1 / 0")).error.name, "ZeroDivisionError");
  const plot = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()";
  const chart = await sandbox.runCode(plot, { timeoutMs: 200_000 }); // It first reads every font.
  assert.equal(Buffer.from(chart.results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  assert.deepEqual((await sandbox.runCode("echo $A", { language: "bash" })).logs.stdout, ["1\n"]);

  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  assert.equal((await sandbox.runCode("x", { context })).error.name, "NameError");
  const endless = await begin(sandbox, "print('began', flush=True)\nwhile True: pass", { context });
  await sandbox.restartCodeContext(context);
  assert.equal((await endless.ended).error.name, "ContextRestarted");
  await flood(sandbox, { context_id: context.id }, "sleep 999 >/dev/null 2>&1 </dev/null &");
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("6 * 7", { context })).text, "42");
  await sandbox.removeCodeContext(context);

  const giveUp = (code, options) => assert.rejects(sandbox.runCode(code, options), { name: "TimeoutError" });
  const untilGo = "import time; print('began')\nwhile not os.path.exists('/tmp/go'): time.sleep(0.1)";
  const first = await begin(sandbox, untilGo);
  await giveUp("x = 'it ran after it was given up'", { timeoutMs: 1000 });
  await sandbox.commands.run("touch /tmp/go");
  await first.ended;
  assert.equal((await sandbox.runCode("x")).text, "41");

  await flood(sandbox, {}, "exit");
  assert.equal((await sandbox.runCode("x")).text, "41");
  await giveUp("while True: pass", { timeoutMs: 500 });

  const [fork] = await sandbox.fork();
  assert.equal((await fork.runCode("x")).text, "41");
  await Promise.all([sandbox.kill(), fork.kill()]);
});
