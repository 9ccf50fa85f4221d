// A report's time axis: the same columns for goodput, latency, load and stalls, with the bad periods shaded.

import { bars, legend } from "./chart.js";
import { card, fill, h } from "./dom.js";
import { duration, number, percent, span, sum, utc } from "./format.js";
import { goodFirst } from "./goodput.js";

const DAY_MS = 86400e3;
const MOST_LABELS = 6;
const LAST_LABEL_AT = 0.88; // of the width; a later label would not fit
const ROUND_MS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200].map((seconds) => seconds * 1000);

const clock = (at) => utc(new Date(at).toISOString());

/** The time axis. Each label is a round time, and begins at the place of that time. */
class Axis {
  constructor({ all, step_seconds, no_records = [] }) {
    const [start, last] = [0, -1].map((index) => Date.parse(all.steps.at(index).name));
    this.step = step_seconds * 1000;
    this.times = Array.from({ length: (last - start) / this.step + 1 }, (_, index) => start + index * this.step);
    this.start = start;
    this.length = last + this.step - start;
    this.holes = no_records.map(({ since, until }) => [Date.parse(since), Date.parse(until)]);
  }

  share(at) {
    return Math.max(0, Math.min(1, (at - this.start) / this.length));
  }

  labels() {
    const least = this.length / MOST_LABELS;
    const every = ROUND_MS.find((ms) => ms >= least) ?? Math.ceil(least / DAY_MS) * DAY_MS;
    const text = (at) => (at % DAY_MS ? clock(at).slice(11, every < 60e3 ? 19 : 16) : clock(at).slice(5, 10));
    const first = Math.ceil(this.start / every) * every;
    const times = Array.from({ length: MOST_LABELS }, (_, index) => first + index * every).filter((at) => this.share(at) <= LAST_LABEL_AT);
    return h("div.axis.note", null, times.map((at) => h("span", { style: { left: `${100 * this.share(at)}%` } }, text(at))));
  }

  /** The stretches without records, to lay over the columns. */
  hatching() {
    const box = ([since, until]) => ({ left: `${100 * this.share(since)}%`, width: `${100 * (this.share(until) - this.share(since))}%` });
    return this.holes.map((hole) => h("span.no-records", { title: `No records from ${hole.map(clock).join(" to ")}`, style: box(hole) }));
  }
}

/** Return a function that draws one figure of a group's steps. `model` is null for all models. */
function plotter(report, group, model) {
  const axis = new Axis(report), byTime = new Map(group.steps.map((each) => [Date.parse(each.name), each]));
  const bad = report.periods.filter(({ models }) => model == null || models.includes(model));
  return (title, caption, values, options) => {
    const columns = axis.times.map((at) => ({
      title: `${clock(at)}, ${number(byTime.get(at)?.requests ?? 0)} began`,
      values: byTime.has(at) ? values(byTime.get(at)) : {},
      marked: bad.some(({ since, until }) => Date.parse(since) < at + axis.step && Date.parse(until) > at),
    }));
    const keys = new Set(columns.flatMap((column) => Object.keys(column.values).filter((key) => column.values[key] > 0)));
    if (!keys.size) return null;
    const top = options?.budget ? undefined : Math.max(...columns.map((column) => sum(column.values)));
    keys.delete("idle");
    const chart = bars({ columns, caption, top, ...options });
    chart.querySelector(".bars").append(...axis.hatching());
    return card("over-time", h("header", null, h("h2", null, title), legend([...keys])), chart, axis.labels());
  };
}

function served(plot, title) {
  const results = ({ results: counts, goodput }) => {
    const all = goodFirst(counts, goodput);
    return Object.fromEntries(Object.entries(all).map(([key, n]) => [key, n / (sum(all) || 1)]));
  };
  return plot(title, "of requests", results, { format: percent, top: 1 });
}

function plots(report, group, model) {
  const plot = plotter(report, group, model);
  const latency = (title, figure) => {
    const { budget_ms, by_model } = group.budgets.find((row) => row.figure === figure && row.statistic === "p99");
    const budget = by_model ? undefined : budget_ms;
    const line = by_model ? "each model has its own budget" : `the dashed line is the budget of ${duration(budget)}`;
    return plot(`${title}, p99`, `at the top; ${line}`, (each) => ({ idle: each[`${figure}_ms`].p99 ?? 0 }), { budget });
  };
  const per = `in ${span(report.step_seconds)}, at the peak`;
  return [
    served(plot, model == null ? "How requests were served" : h("bdi", null, model)),
    h("div.pair.even", null,
      latency("Time to first token", "ttft"),
      latency("Time between tokens", "tbt"),
      plot("Load", "requests at once, at the peak", (each) => ({ idle: each.concurrency }), { format: number }),
      plot("Requests", `began ${per}`, ({ requests, goodput: { denied = 0 } }) => ({ idle: requests - denied, denied }), { format: number }),
      plot("Stall time by cause", `over all streams ${per}`, (each) => each.stall_ms),
      plot("Stall time by reason, where known", `over all streams ${per}`, (each) => each.stall_reason_ms),
    ),
  ];
}

export function overTime(report) {
  const models = Object.entries(report.models), drawn = h("div.stack", null, plots(report, report.all));
  const choose = ({ target: { selectedIndex } }) => {
    const [model, group] = models[selectedIndex - 1] ?? [null, report.all];
    fill(drawn, plots(report, group, model));
  };
  const several = models.length > 1;
  return h("section.stack.part", null,
    h("header.toolbar", null,
      h("div", null,
        h("h1", null, "Over time"),
        h("p.note", null,
          `Requests by when they began (UTC), in steps of ${span(report.step_seconds)}.`,
          report.periods.length > 0 && " Bad periods are shaded.",
          report.no_records && " Times without records are hatched.",
        ),
      ),
      several && h("select", { "aria-label": "Model", onchange: choose }, ["All models", ...models.map(([name]) => name)].map((name) => h("option", null, name))),
    ),
    drawn,
    // Paper has no menu, so it gets the first plot of each model.
    several && h("div.pair.even.on-paper", null, models.map(([model, group]) => served(plotter(report, group, model), h("bdi", null, model)))),
  );
}
