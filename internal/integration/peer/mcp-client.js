// Calls tools with the official TypeScript MCP client, and prints each result or what it threw.
import { readFileSync } from "node:fs";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const job = JSON.parse(readFileSync(0, "utf8"));
const client = new Client({ name: "agent", version: "1" }, { versionNegotiation: { mode: job.mode } });
const headers = { "UCP-Agent": `profile="${job.profile}"` };
await client.connect(new StreamableHTTPClientTransport(new URL(job.url), { requestInit: { headers } }));
await client.listTools(); // from now on the client holds each result to its tool's output schema

const results = [];
for (const call of job.calls) {
  try {
    results.push(await client.callTool(call));
  } catch (error) {
    results.push({ isError: true, content: [{ type: "text", text: `the client threw: ${error}` }] });
  }
}
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), results }));
await client.close();
