// The official MCP client fixes sum.py: node mcp.mjs URL, or node mcp.mjs COMMAND…
import assert from "node:assert/strict";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [command, ...args] = process.argv.slice(2);
const headers = { Authorization: `Bearer ${process.env.E2B_API_KEY}` };
const transport = command.startsWith("http")
  ? new StreamableHTTPClientTransport(new URL(command), { requestInit: { headers } })
  : new StdioClientTransport({ command, args, env: process.env });
const client = new Client({ name: "test", version: "1" });
await client.connect(transport);

async function use(name, given = {}, isError = false) {
  const result = await client.callTool({ name, arguments: given });
  assert.equal(result.isError, isError, result.content[0].text);
  return result.content[0].text;
}

const { tools } = await client.listTools();
assert.deepEqual(tools.map((tool) => tool.name), ["run", "read_file", "write_file", "edit_file", "diff", "snapshot", "fork"]);
const check = { command: "python3 -Bc 'import sum; print(sum.total(2, 3))'" };
assert.equal(await use("run", check), "-1\n\n[exit status 0]");
const before = await use("snapshot");
assert.match(await use("edit_file", { path: "sum.py", old_text: "a", new_text: "" }, true), /more than once/);
await use("edit_file", { path: "sum.py", old_text: "a - b", new_text: "a + b" });
assert.match(await use("read_file", { path: "sum.py" }), /a \+ b\n$/);
assert.match(await use("diff"), /^\+ +return a \+ b$/m);

const sandbox = await use("fork");
await use("write_file", { sandbox, path: "-odd $(name)/new", content: "é\0" });
assert.equal(await use("read_file", { sandbox, path: "-odd $(name)/new" }), "é\0");
await use("read_file", { path: "-odd $(name)/new" }, true);
assert.match(await use("run", { ...check, sandbox }), /^5/);
assert.match(await use("run", { ...check, sandbox: await use("fork", { snapshot: before }) }), /^-1/);
assert.match(await use("run", { command: "sleep 99", timeout_seconds: 1 }, true), /time ran out/);
assert.match(await use("run", { command: "curl -s https://example.org" }), /exit status 6/);
await use("apply", {}, true);
await transport.terminateSession?.();
await client.close();
