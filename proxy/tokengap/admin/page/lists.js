// Lists of requests: any of them, and those that are silent now.

import { strip } from "./chart.js";
import { card, h, heading, link, streamLink, table } from "./dom.js";
import { awaited, badges, count, duration, number, silenceOf, span, utc } from "./format.js";

const SILENT_ROWS = 5;

/** The request from start to end: its wait, its output, and its longest stalls. */
export function outline(record, withCount = true) {
  const { ttft_ms, duration_ms, silent_ms, stalls = [], stall_count = 0 } = record;
  const held = !stall_count && record.verdict !== "smooth";
  const stretches = [
    ttft_ms != null && held && { kind: record.verdict, at_ms: 0, length_ms: ttft_ms },
    ttft_ms != null && { kind: "flow", at_ms: ttft_ms, length_ms: duration_ms - ttft_ms },
    ...stalls.map((stall) => ({ kind: stall.cause, at_ms: stall.at_ms, length_ms: stall.gap_ms })),
    record.overdue && { kind: silenceOf(record).kind, at_ms: duration_ms - silent_ms, length_ms: silent_ms },
  ];
  const left = stall_count - stalls.length;
  return h("div.outline", null,
    strip(stretches.filter(Boolean), duration_ms),
    withCount && left > 0 && h("span.note", { title: `${count(left, "shorter stall")} not drawn` }, `+${left}`),
  );
}

/** The proxy's id for the request, and under it the client's own, if it sent one. */
const ids = ({ id, request_id }) => [link(streamLink(id), "opens", id), request_id && h("bdi.note", { title: `Request id: ${request_id}` }, request_id)];
export const idColumn = (of = (record) => record) => ["Request", "id", (row) => ids(of(row))];
export const modelName = ({ model, path }) => h("bdi", { title: model }, model === "unknown" ? (path ?? model) : model);

/** The columns that follow a request's ids and its time, here and in a report. */
export const REQUEST_COLUMNS = [
  ["Model", "name", modelName],
  ["How it went", "verdict", badges],
  ["Start to end", "picture", (record) => outline(record)],
  ["Chunks", "number", (record) => number(record.chunks || null)],
  ["TTFT", "number", (record) => duration(record.ttft_ms)],
  ["Max gap", "number", (record) => h(record.stall_count ? "strong" : "span", null, duration(record.gap_ms?.max))],
  ["Total", "number", (record) => duration(record.duration_ms)],
];

/** With the time now, it shows how long ago each ended. */
export function requestTable(records, unixTime) {
  const ago = (record) => (record.live ? "not yet" : `${span(unixTime - (Date.parse(record.time) + record.duration_ms) / 1000)} ago`);
  const time = unixTime ? ["Ended", "note", ago] : ["Started", "note", (record) => utc(record.time)];
  return table([idColumn(), time, ...REQUEST_COLUMNS], records, { key: (record) => record.id, stacks: true });
}

/** The traces of these records that a search means. It may be a part of the id, or a whole traceparent. */
export function tracesMeant(search, records) {
  const typed = search.toLowerCase();
  return [...new Set(records.map((record) => record.trace_id))].filter((trace) => trace && typed && (typed.includes(trace) || trace.includes(typed)));
}

export function silentList({ now, instance }, live, allRunning) {
  const frozen = instance.workers.filter((worker) => worker.state === "frozen");
  const silent = live.filter((record) => record.overdue);
  const shown = silent.toSorted((a, b) => a.waiting - b.waiting).slice(0, SILENT_ROWS);
  const more = Math.max(silent.length, now.stalled_streams) - shown.length;
  const row = (key, href, name, note, ms) =>
    h("li", { "data-key": key }, link(href, "", h("span.name", null, h("bdi", null, name), h("span.note", null, note)), h("strong.over", null, duration(ms))));
  const running = now.model_active_requests ?? now.active_requests, waiting = now.model_waiting_requests ?? now.waiting_requests;
  const tally = (value, label) => link(allRunning, "", h("strong", null, number(value)), h("span.note", null, label));
  return card("silent",
    heading("Silent right now"),
    h("div.tallies", null, tally(now.stalled_streams, "stalled"), tally(waiting, "before first token"), tally(running, "running")),
    frozen.length || shown.length
      ? h("ul", null,
          frozen.map(({ pid, requests, silent_ms }) => row(pid, null, `Worker ${pid}`, `frozen with ${count(requests, "request")}`, silent_ms)),
          shown.map((each) => row(each.id, streamLink(each.id), each.model, awaited(each) ? `${awaited(each)} yet` : "mid-stream", each.silent_ms)),
          more > 0 && h("li", { "data-key": "more" }, link(allRunning, "onward", `and ${number(more)} more`)),
        )
      : h("div.empty", null, h("p", null, running ? "Nothing has been silent for long." : "Nothing is running.")),
  );
}
