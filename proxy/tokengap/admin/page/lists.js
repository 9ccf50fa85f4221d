// Lists of requests: those that have ended, and those that are silent now.

import { streamLink } from "./api.js";
import { h, table } from "./dom.js";
import { badges, count, duration, number, span, words } from "./format.js";

const SILENT_ROWS = 5;

/** The request from start to end: its wait, its output, and its longest stalls. */
function strip(record) {
  const at = (from, length) => ({ left: `${(100 * from) / record.duration_ms}%`, width: `${(100 * length) / record.duration_ms}%` });
  return h("div.strip", null,
    record.ttft_ms != null && h(`i.flow.${record.stall_count ? "smooth" : record.verdict}`, { style: at(record.ttft_ms, record.duration_ms - record.ttft_ms) }),
    record.stalls?.map((stall) =>
      h(`i.${stall.cause}`, { title: `${words(stall.cause)}: ${duration(stall.gap_ms)}`, style: at(stall.at_ms, stall.gap_ms) }),
    ),
  );
}

export function requestTable(records, unixTime) {
  const age = (record) => unixTime - (Date.parse(record.time) + record.duration_ms) / 1000;
  const open = (record) => (event) => {
    if (!event.target.closest("a") && getSelection().isCollapsed) location.hash = streamLink(record.id);
  };
  return table(
    [
      ["Request", "id", (r) => h("a", { href: streamLink(r.id), title: r.request_id }, r.id.slice(0, 8), h("span.wide", null, r.id.slice(8)))],
      ["Ended", "note.wide", (r) => (r.live ? "not yet" : `${span(age(r))} ago`)],
      ["Model", "name.wide", (r) => h("bdi", { title: r.model }, r.model === "unknown" ? (r.path ?? r.model) : r.model)],
      ["Verdict", "verdict", badges],
      ["Start to end", "picture.wide", strip],
      ["Chunks", "number.wide", (r) => number(r.chunks || null)],
      ["TTFT", "number.wide", (r) => duration(r.ttft_ms)],
      ["Max gap", "number", (r) => h(r.stall_count ? "strong" : "span", null, duration(r.gap_ms?.max))],
      ["Total", "number.wide", (r) => duration(r.duration_ms)],
    ],
    records,
    (record) => ({ class: "opens", onclick: open(record) }),
  );
}

export function silentList(summary, live) {
  const { now, instance } = summary;
  const frozen = instance.workers.filter((worker) => worker.state === "frozen");
  const silent = live.filter((record) => record.silent_ms > (record.waiting ? summary.budgets.ttft_p50.budget_ms : instance.stall_threshold_ms));
  const shown = silent.toSorted((a, b) => a.waiting - b.waiting).slice(0, SILENT_ROWS);
  const row = (name, note, ms, kind) => [h("span.name", null, name, h("span.note", null, note)), h(`strong.${kind}`, null, duration(ms))];
  const tally = (value, label) => h("div", null, h("strong", null, number(value)), h("span.note", null, label));
  return [
    h("header", null, h("h2", null, "Silent right now")),
    h("div.tallies", null, tally(now.stalled_streams, "stalled"), tally(now.waiting_requests, "before first token"), tally(now.active_requests, "running")),
    frozen.length || shown.length
      ? h("ul", null,
          frozen.map((worker) =>
            h("li", null, h("div", null, row(`Worker ${worker.pid}`, `frozen with ${count(worker.requests, "request")}`, worker.silent_ms, "over"))),
          ),
          shown.map((record) =>
            h("li", null,
              h("a", { href: streamLink(record.id) },
                row(h("bdi", null, record.model), record.waiting ? "no first token yet" : "mid-stream", record.silent_ms, record.waiting ? "" : "over"),
              ),
            ),
          ),
          silent.length > shown.length && h("li.note", null, "and more"),
        )
      : h("div.empty", null, h("p", null, now.active_requests ? "Nothing has been silent for long." : "Nothing is running.")),
  ];
}
