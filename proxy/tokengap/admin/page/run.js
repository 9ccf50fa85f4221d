// An agent's run: all the calls of a trace on one time axis, and where its time went.

import { split, strip } from "./chart.js";
import { card, h, heading, prose, table } from "./dom.js";
import { badges, duration, utc } from "./format.js";
import { idColumn, modelName } from "./lists.js";
import { advice } from "./request.js";

const PARTS = { waiting: "waiting for first tokens", stalled: "stalls", outside: "outside any call" };

export function runPanels(run) {
  const draw = (stretches) => strip(stretches.map((each) => ({ ...each, kind: each.part })), run.duration_ms);
  const columns = [
    idColumn((call) => call.record),
    ["Model", "name", (call) => modelName(call.record)],
    ["Result", "verdict", (call) => badges(call.record)],
    [`0 to ${duration(run.duration_ms)}`, "picture", (call) => draw(call.stretches)],
    ["Began", "number", (call) => duration(call.at_ms)],
    ["TTFT", "number", (call) => duration(call.record.ttft_ms)],
    ["Total", "number", (call) => duration(call.record.duration_ms)],
  ];
  const notes = [...run.notes, "These are the calls in this proxy's memory. `tokengap show --trace` also reads logs and other replicas."];
  return [
    card("story.idle",
      h("div.told", null,
        h("div", null, h("h1", null, run.headline), h("p.note", null, `From ${utc(run.time)}. `, prose(notes.join(" ")))),
        advice("What to try", run.advice, run.calls.map((call) => call.record.id)),
      ),
      h("div.run-parts", null, split(run.parts_ms, duration, PARTS)),
    ),
    card("run", heading("Calls"), table(columns, run.calls, { key: (call) => call.record.id, stacks: true })),
  ];
}
