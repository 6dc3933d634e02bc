// Runs a turn through a client whose types are generated from /openapi.json, and follows it on the feed.
import { EventSourceParserStream } from "eventsource-parser/stream";
import createClient from "openapi-fetch";
import type { components, paths } from "./hotbed.js";

type Event = components["schemas"]["Event"];

const [baseUrl, token, workspace] = process.argv.slice(2);
const api = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });

const created = await api.POST("/v1/sessions", { body: { workspace, permission_mode: "ask" } });
if (created.error) throw new Error(created.error.error.message);
const { session_id } = created.data;

const feed = await api.GET("/v1/events", { params: { query: { session_id } }, parseAs: "stream" });
await api.POST("/v1/sessions/{session_id}/turns", {
  params: { path: { session_id } },
  body: { text: "Write the file.", approvals: "wait", settings: { max_steps: 5 } },
});

let answer = "";
const messages = feed.data!.pipeThrough(new TextDecoderStream()).pipeThrough(new EventSourceParserStream());
for await (const message of messages) {
  const event: Event = JSON.parse(message.data);
  if (event.event_type === "output_delta") {
    answer += event.payload.delta;
  } else if (event.event_type === "permission_request") {
    await api.POST("/v1/sessions/{session_id}/permissions/{request_id}", {
      params: { path: { session_id, request_id: event.payload.request_id } },
      body: { allow: true },
    });
  } else if (event.event_type === "run_failed") {
    throw new Error(event.payload.message);
  } else if (event.event_type === "run_completed") {
    // @ts-expect-error Each type of event has a payload of its own.
    event.payload.delta;
    console.log(JSON.stringify({ answer, status: event.payload.status }));
    break;
  }
}
