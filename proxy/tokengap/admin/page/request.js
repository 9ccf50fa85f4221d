// One request: what happened, the plot, its stalls and its facts.

import { split } from "./chart.js";
import { card, h, heading, link, prose, streamLink, table, traceLink, update } from "./dom.js";
import { CAUSES, badge, blockers, count, duration, number, percent, utc } from "./format.js";
import { outline } from "./lists.js";
import { TTFT_PARTS } from "./panels.js";
import { Plot } from "./plot.js";

const SPREADS = [["gap_ms", "Gap, as sent"], ["model_gap_ms", "Gap, as produced"], ["hold_ms", "Wait in this proxy"]];
const TOKENS = { input_tokens: "in", cached_tokens: "cached", output_tokens: "out", reasoning_tokens: "of reasoning" };

const pairs = (kind, entries) =>
  h(`dl.${kind}`, null, entries.filter(([, value]) => value != null).map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))));
const optional = (value, show) => (value == null ? null : show(value));

export function advice(title, items, ids) {
  return items.length > 0 && h("div.advice", null, h("h2", null, title), h("ul", null, items.map((item) => h("li", null, prose(item, ids)))));
}

function story(record) {
  const { level = "idle", headline, what, advice: items } = record.explanation, ids = blockers(record);
  return card(`story.${level}`,
    h("div.told", null, h("div", null, h("h1", null, prose(headline)), h("p.what", null, prose(what, ids))), advice("What to try", items, ids)),
    pairs("figures", [
      ["First token", optional(record.ttft_ms, duration)],
      ["First answer", optional(record.first_answer_ms, duration)],
      ["Longest gap", optional(record.gap_ms?.max, duration)],
      ["Silent for", record.overdue ? duration(record.silent_ms) : null],
      ["Stalls", optional(record.stall_count, number)],
      ["Chunks", optional(record.chunks || null, number)],
      ["Per token", optional(record.tpot_ms, duration)],
      [record.live ? "So far" : "Total", duration(record.duration_ms)],
    ]),
  );
}

/** Draw a request that has no timeline, as most lines of a log do not. */
function sketch(record) {
  if (record.timeline || record.ttft_ms == null) return null;
  const causes = new Set([record.verdict, ...(record.stalls ?? []).map((stall) => stall.cause)].filter((cause) => CAUSES.includes(cause)));
  const undrawn = record.stall_count - record.stalls?.length;
  return card("sketch",
    h("header", null, h("h2", null, "Start to end"), h("span.legend", null, badge("flow", "output"), [...causes].map((cause) => badge(cause)))),
    outline(record, false),
    h("div.ends.note", null, h("span", null, "0"), h("span", null, duration(record.duration_ms))),
    h("p.note", null,
      undrawn > 0 && `Of ${count(record.stall_count, "stall")}, the ${number(undrawn)} shortest are left out. `,
      prose("The times of single chunks were not kept. A log has them if the proxy runs with `--log-timelines`."),
    ),
  );
}

function stalls(record) {
  const { stalls: listed = [], stall_count, explanation } = record;
  const title = stall_count > listed.length ? `The ${listed.length} longest of ${count(stall_count, "stall")}` : "Stalls";
  const why = ({ reason, blocked_by, unsure }) => [reason, blocked_by && [" of ", link(streamLink(blocked_by), "", h("code", null, blocked_by))], unsure && h("span.tag", null, "unsure")];
  const cause = (stall, index) =>
    record.timeline ? h("button.link.opens", { type: "button", value: index, title: "Show it in the plot" }, badge(stall.cause)) : badge(stall.cause);
  const columns = [
    ["Cause", "verdict", cause],
    ["Reason", "reason", why],
    ["At", "number", (stall) => duration(stall.at_ms)],
    ["After chunk", "number", (stall) => number(stall.chunk)],
    ["Gap", "number", (stall) => h("strong", null, duration(stall.gap_ms))],
    ["Model's part", "number", (stall) => duration(stall.model_ms)],
    ["Others' part", "number", (stall) => duration(stall.buffering_ms || null)],
    ["Evidence", "evidence", (_, index) => prose(explanation.stalls[index])],
  ];
  return listed.length > 0 && card("stalls", heading(title), table(columns, listed, { key: (stall) => stall.at_ms, stacks: true }));
}

function facts(record, linkTo) {
  const id = (value, ...more) => value && [h("code.id", null, value), ...more];
  const tokens = Object.entries(TOKENS).filter(([key]) => key in record).map(([key, way]) => `${number(record[key])} ${way}`);
  const tag = ([name, value]) => [link(linkTo?.({ tag: `${name}=${value}` }), "tag", h("bdi", null, `${name}=${value}`)), " "];
  const join = `tokengap show ${record.id} --admin THIS --admin INNER`;
  return card("facts", heading("Request"), pairs("list", [
    ["Model", link(linkTo?.({ model: record.model }), "", h("bdi", null, record.model))],
    ["Tags", record.tags && Object.entries(record.tags).map(tag)],
    ["Started", utc(record.time)],
    ["Call", record.path && h("bdi", null, `${record.method} ${record.path}${record.status ? ` → ${record.status}` : ""}`)],
    ["Error inside", optional(record.error_status, (status) => `as status ${status}`)],
    ["Attempt", record.retry ? number(record.retry + 1) : null],
    ["Timeout", optional(record.timeout_ms, duration)],
    ["Body", optional(record.request_bytes || null, (size) => count(size, "byte"))],
    ["Proxy", record.instance && h("bdi", null, record.instance)],
    ["Upstream", record.upstream_address && h("bdi", null, record.upstream_address)],
    ["Tokens", tokens.join(", ") || null],
    ["Finish", record.finish_reason],
    ["Load", `${count(record.concurrency, "request")} running at its start`],
    ["Fluidity", optional(record.fluidity, (share) => `${percent(share)} of deadlines met; early chunks make up for late ones`)],
    ["Request id", id(record.request_id)],
    ["Trace id", id(record.trace_id, " ", linkTo && link(traceLink(record.trace_id), "onward", "The whole run"))],
    ["Server's id", id(record.upstream_id)],
    ["Inner proxy's id", id(record.upstream_tap_id, h("p.note", null, "To compare both proxies: ", h("code", null, join)))],
  ]));
}

/** Behind a buffer, the wait for upstream includes the time for which the buffer held the first token. */
function firstTokenWait({ ttft_parts_ms, verdict }) {
  const buffered = verdict === "upstream_buffer";
  const parts = Object.fromEntries(Object.entries(ttft_parts_ms).map(([part, ms]) => [buffered && part === "server" ? verdict : part, ms]));
  return card("ttft-parts", heading("The wait for the first token"),
    split(parts, duration, { ...TTFT_PARTS, upstream_buffer: "server and buffer" }),
    buffered && h("p.note", null, "This proxy cannot tell how much of that wait was the server's, and how much the buffer's."),
  );
}

function timings(record) {
  const spreads = SPREADS.filter(([key]) => key in record);
  const statistic = (name) => [name, "number", ([key]) => duration(record[key][name])];
  const columns = [["", "label", ([, name]) => name], ...["mean", "p50", "p95", "p99", "max"].map(statistic)];
  return h("div.stack", null,
    record.ttft_parts_ms && firstTokenWait(record),
    spreads.length > 0 && card("spreads", heading("Per chunk", count(record.chunks, "chunk")), table(columns, spreads, { stacks: true })),
  );
}

export class RequestPanels {
  #plot = new Plot();
  #story = h("div.stack");
  #details = h("div.stack", { onclick: ({ target }) => this.#plot.showStall(Number(target.closest(".stalls button")?.value)) });

  /** `afterStory` is shown under the request's headline and advice. */
  constructor(afterStory) {
    this.element = h("div.stack", null, this.#story, afterStory, this.#plot.element, this.#details);
  }

  /** `record` has its explanation. `linkTo` gives the address that lists other requests. */
  show(record, linkTo) {
    update(this.#story, story(record));
    this.#plot.show(record);
    update(this.#details, sketch(record), stalls(record), h("div.pair.even", null, facts(record, linkTo), timings(record)));
  }
}
