// One request: what happened, the plot, its stalls and its facts.

import { apiUrl, ask } from "./api.js";
import { fill, h, inUse, prose, table } from "./dom.js";
import { badge, badges, count, duration, number, percent } from "./format.js";
import { requestTable } from "./lists.js";
import { Plot } from "./plot.js";

const SPREADS = [["gap_ms", "Gap, as sent"], ["model_gap_ms", "Gap, as produced"], ["hold_ms", "Held in this proxy"]];

const pairs = (kind, entries) =>
  h(`dl.${kind}`, null, entries.filter(([, value]) => value != null).map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value))));
const card = (kind, title, ...body) => h(`section.card.${kind}`, null, h("header", null, h("h2", null, title)), body);
const advice = (title, items) => items.length > 0 && h("div.advice", null, h("h2", null, title), h("ul", null, items.map((item) => h("li", null, prose(item)))));

function story(record) {
  const { headline, what, advice: items } = record.explanation;
  const failed = record.outcome && !["ok", "client_abort"].includes(record.outcome);
  const optional = (value, show) => (value == null ? null : show(value));
  return h(`section.card.story.${failed ? "bad" : (record.verdict ?? "idle")}`, null,
    h("div.told", null,
      h("div", null, h("h1", null, headline), h("p.what", null, prose(what))),
      advice("What to try", items),
    ),
    pairs("figures", [
      ["First token", optional(record.ttft_ms, duration)],
      ["Longest gap", optional(record.gap_ms?.max, duration)],
      ["Stalls", optional(record.stall_count, number)],
      ["Chunks", optional(record.chunks || null, number)],
      ["Per token", optional(record.tpot_ms, duration)],
      [record.live ? "So far" : "Total", duration(record.duration_ms)],
    ]),
  );
}

function stalls(record, plot) {
  if (!record.stalls?.length) return null;
  const title = record.stall_count > record.stalls.length ? `The ${record.stalls.length} longest of ${count(record.stall_count, "stall")}` : "Stalls";
  const columns = [
    ["Cause", "verdict", (stall) => h("button.link", { type: "button", title: "Show it in the plot" }, badge(stall.cause))],
    ["At", "number.wide", (stall) => duration(stall.at_ms)],
    ["After chunk", "number", (stall) => number(stall.chunk)],
    ["Gap", "number", (stall) => h("strong", null, duration(stall.gap_ms))],
    ["Model's part", "number.wide", (stall) => duration(stall.model_ms)],
    ["Buffering", "number.wide", (stall) => duration(stall.buffering_ms || null)],
    ["Evidence", "evidence.wide", (_, index) => record.explanation.stalls[index]],
  ];
  return card("stalls", title, table(columns, record.stalls, (stall) => ({ class: "opens", onclick: () => plot.showStall(stall) })));
}

function facts(record) {
  const id = (value) => value && h("code.whole", null, value);
  const tokens = [["input_tokens", "in"], ["output_tokens", "out"]].filter(([key]) => key in record);
  const spreads = SPREADS.filter(([key]) => key in record);
  const statistic = (name) => [name, name === "mean" || name === "p95" ? "number.wide" : "number", ([key]) => duration(record[key][name])];
  return h("div.pair.even", null,
    card("facts", "Request", pairs("list", [
      ["Model", h("bdi", null, record.model)],
      ["Started", `${record.time.replace("T", " ").replace("Z", "")} UTC`],
      ["Call", record.path && h("bdi", null, `${record.method} ${record.path}${record.status ? ` → ${record.status}` : ""}`)],
      ["Tokens", tokens.map(([key, way]) => `${number(record[key])} ${way}`).join(", ") || null],
      ["Load", `${count(record.concurrency, "request")} running at its start`],
      ["Fluidity", record.fluidity == null ? null : `${percent(record.fluidity, 1)} of deadlines met, counting time in hand`],
      ["Request id", id(record.request_id)],
      ["Trace id", id(record.trace_id)],
    ])),
    spreads.length > 0 && card("spreads", "Per chunk", table([["", "", ([, name]) => name], ...["mean", "p50", "p95", "p99", "max"].map(statistic)], spreads)),
  );
}

export class StreamView {
  #id;
  #path;
  #last = null; // the newest record seen
  #plot = new Plot();
  #badges = h("span.verdict");
  #story = h("div");
  #details = h("div.stack");

  constructor(id, back) {
    this.#id = id;
    this.#path = `streams/${encodeURIComponent(id)}`;
    document.title = `${id} · tokengap`;
    this.element = h("div.stack", null,
      h("nav.crumbs", null,
        h("a", { href: back }, "← Overview"),
        h("code.whole", null, id),
        this.#badges,
        h("a.raw", { href: apiUrl(this.#path) }, "JSON"),
      ),
      this.#story, this.#plot.element, this.#details,
    );
  }

  summaryQuery() {
    return { window: "5s" };
  }

  async load() {
    if (this.#last && !this.#last.live) return null;
    try {
      return { record: await ask(this.#path, { explain: true }) };
    } catch (error) {
      if (!(error.status === 404 && error.body?.advice)) throw error;
      // People paste request ids and trace ids here too.
      const { live, recent } = await ask("streams", { q: this.#id.slice(0, 128), live_limit: 10 });
      return { places: error.body.advice, matches: [...live, ...recent] };
    }
  }

  draw(summary, found) {
    if (!found || inUse(this.#story) || inUse(this.#details)) return;
    const { record, places, matches } = found;
    if (record) {
      this.#last = record;
      fill(this.#badges, badges(record));
      fill(this.#story, story(record));
      this.#plot.show(record, summary.instance);
      fill(this.#details, stalls(record, this.#plot), facts(record));
    } else if (matches.length && !this.#last) {
      fill(this.#story, card("requests", "Requests with this in their id, request id or trace id", requestTable(matches, summary.unix_time)));
    } else {
      const headline = this.#last ? "This request can no longer be found" : "This request is not in memory here";
      fill(this.#story, h("section.card.story.idle.missing", null, h("h1", null, headline), advice("Where it may be", places)));
    }
  }
}
