// A site that speaks only HTTP/2, and retires each connection after 50 requests: node http2.mjs KEY CERTIFICATE
import { readFileSync } from "node:fs";
import { createSecureServer } from "node:http2";

const [key, cert] = process.argv.slice(2).map((file) => readFileSync(file));
const server = createSecureServer({ key, cert });
let connections = 0;

server.on("session", (session) => {
  const connection = ++connections;
  let requests = 0;
  session.on("stream", (stream, headers) => {
    if (++requests === 50) session.close();
    let size = 0;
    stream.on("error", () => {});
    stream.on("data", (piece) => (size += piece.length));
    stream.on("end", () => {
      if (stream.destroyed) return;
      const [route, query] = headers[":path"].split("?");
      stream.respond({ ":status": 200 }, { waitForTrailers: true });
      stream.on("wantTrailers", () => stream.sendTrailers({ "x-echo": headers.authorization ?? "" }));
      if (route === "/hang") return;
      stream.end(route === "/bytes" ? Buffer.alloc(Number(query)) : JSON.stringify({ headers, size, connection }) + "\n");
    });
  });
});
server.listen(8444, () => console.log("ready"));
