// An agent's run: all the calls of a trace on one time axis, and where its time went.

import { split } from "./chart.js";
import { card, h, heading, prose, table } from "./dom.js";
import { badges, duration, percent, sum, utc, words } from "./format.js";
import { idColumn, modelName } from "./lists.js";
import { advice } from "./request.js";

const NAMES = {
  waiting: "waiting for first tokens",
  model: "stalls: model",
  upstream_buffer: "stalls: upstream buffer",
  proxy: "stalls: proxy",
  client: "stalls: client",
  hanging: "silent now",
  outside: "outside any call",
};

/** Divide the run's time as the key does: each cause of stalls has its own colour. */
function partsOf({ parts_ms: { waiting, generating, stalled, outside }, stall_ms }) {
  return { waiting, generating, ...stall_ms, hanging: Math.round(stalled - sum(stall_ms)), outside };
}

/** Stalls without known times fill their share of a stretch's height. */
function stretch({ part, cause, stalled_shares = {}, at_ms, length_ms }, whole_ms) {
  const kind = cause ?? (part === "stalled" ? "hanging" : part), share = (ms) => `${(100 * ms) / whole_ms}%`;
  const shares = Object.entries(stalled_shares);
  const title = [`${NAMES[kind] ?? kind}, ${duration(length_ms)}`, ...shares.map(([own, part]) => `${percent(part)} of it in shorter stalls (${words(own)})`)];
  return h(`i.${kind}`, { title: title.join("\n"), style: { left: share(at_ms), width: share(length_ms) } },
    shares.map(([own, part]) => h(`b.${own}`, { style: { height: `${100 * part}%` } })),
  );
}

export function runPanels(run) {
  const draw = (stretches) => h("div.strip", null, stretches.map((each) => stretch(each, run.duration_ms)));
  const columns = [
    idColumn((call) => call.record),
    ["Model", "name", (call) => modelName(call.record)],
    ["How it went", "verdict", (call) => badges(call.record)],
    [`0 to ${duration(run.duration_ms)}`, "picture", (call) => draw(call.stretches)],
    ["Began", "number", (call) => duration(call.at_ms)],
    ["TTFT", "number", (call) => duration(call.record.ttft_ms)],
    ["Total", "number", (call) => duration(call.record.duration_ms)],
  ];
  const notes = [...run.notes, "These are the calls that this proxy knows. `tokengap show --trace` also reads logs and other replicas."];
  return [
    card("story.idle",
      h("div.told", null,
        h("div", null, h("h1", null, prose(run.headline)), h("p.note", null, `From ${utc(run.time)}. `, prose(notes.join(" ")))),
        advice("What to try", run.advice, run.calls.map((call) => call.record.id)),
      ),
      h("div.run-parts", null, split(partsOf(run), duration, NAMES)),
    ),
    card("run", heading("Calls"), table(columns, run.calls, { key: (call) => call.record.id, stacks: true })),
  ];
}
