// The summary's panels: findings, budgets, stall time and models.

import { h, prose, svg, table } from "./dom.js";
import { ABSENT, CAUSES, VERDICTS, badge, count, duration, estimate, number, percent, roundDuration, roundUp, span, sum, words } from "./format.js";

const BUDGETS = [
  ["ttft_p50", "First token", "p50", "stream"],
  ["ttft_p99", "First token", "p99", "stream"],
  ["tbt_p50", "Between tokens", "p50", "gap"],
  ["tbt_p99", "Between tokens", "p99", "gap"],
];
const MARKS = { bad: "!", warning: "!", good: "✓", idle: "…" };

export function findings(summary) {
  return summary.findings.map(({ level, text, advice }) =>
    h(`div.finding.${level}`, null,
      h("span.mark", { role: "img", "aria-label": level }, MARKS[level]),
      h("p", null, h("strong", null, prose(text)), " ", advice && h("span", null, prose(advice))),
    ),
  );
}

/** The steps from the newest back, padded with undefined to fill the window. */
function slots(summary) {
  const length = Math.max(summary.steps.length, Math.ceil(summary.window_seconds / summary.step_seconds) + 1);
  return Array.from({ length }, (_, index) => summary.steps[index - (length - summary.steps.length)]);
}

function sparkline(summary, name, budget) {
  const values = slots(summary).map((step) => step?.[`${name}_ms`]);
  const top = Math.max(budget * 1.25, ...values.filter(Boolean));
  const bar = (value, x) =>
    value != null && svg("rect", { class: value > budget ? "over" : "", x: x + 0.12, width: 0.76, y: top - value, height: value });
  return svg("svg", { class: "spark", viewBox: `0 0 ${values.length} ${top}`, preserveAspectRatio: "none", "aria-hidden": true },
    values.map(bar),
    svg("line", { x2: values.length, y1: top - budget, y2: top - budget }),
  );
}

export function budgetTiles(summary) {
  return BUDGETS.map(([name, title, percentile, unit]) => {
    const figure = summary.budgets[name];
    const budget = roundDuration(figure.budget_ms);
    const state = figure.samples ? (figure.met ? "good" : "bad") : "idle";
    return h(`div.card.tile.${state}`, { "data-budget": name },
      h("header", null,
        h("h2", null, `${title} `, h("span.note", null, percentile)),
        figure.samples > 0 && h("span.state", null, figure.met ? "within budget" : "over budget"),
      ),
      h("p.value", { title: "Estimated from histogram buckets" }, estimate(figure), h("span.note", null, `budget ${budget}`)),
      sparkline(summary, name, figure.budget_ms),
      h("p.note", null, figure.samples ? `${percent(figure.over, figure.samples)} of ${count(figure.samples, unit)} over ${budget}` : `No ${unit}s yet`),
    );
  });
}

function stallBars(summary) {
  const steps = slots(summary);
  const most = Math.max(...summary.steps.map((step) => sum(step.stall_ms)));
  const top = roundUp(most || 1000);
  const column = (step) => {
    const causes = step ? CAUSES.filter((cause) => step.stall_ms[cause]) : [];
    const lines = causes.map((cause) => `${words(cause)}: ${duration(step.stall_ms[cause])}`);
    return h("div", { title: causes.length ? [`${span(step.age_seconds)} ago`, ...lines].join("\n") : null },
      causes.map((cause) => h(`i.${cause}`, { style: { height: `${(100 * step.stall_ms[cause]) / top}%` } })),
    );
  };
  return [
    h("div.bars", { role: "img", "aria-label": "Stall time over the window" },
      steps.map(column),
      most ? h("span.top.note", null, `${roundDuration(top)} over all streams, per ${span(summary.step_seconds)}`) : h("span.none", null, "No stalls"),
    ),
    h("div.ends.note", null, h("span", null, `${span(summary.window_seconds)} ago`), h("span", null, "now")),
  ];
}

export function stallTime(summary, onChoose) {
  const cause = (name) =>
    h(`button.cause.${summary.stall_ms[name] || summary.verdicts[name] ? "" : "quiet"}`,
      { type: "button", title: "List the worst streams with this verdict", onclick: () => onChoose(name) },
      badge(name),
      h("strong", null, summary.stall_ms[name] ? duration(summary.stall_ms[name]) : ABSENT),
      h("span.note", null, `${count(summary.stalls[name], "stall")}, ${count(summary.verdicts[name], "stream")}`),
    );
  return [
    h("header", null,
      h("h2", null, "Stall time by cause"),
      h("span.note", null, `gaps over ${roundDuration(summary.instance.stall_threshold_ms)}`),
    ),
    stallBars(summary),
    h("div.causes", null, CAUSES.map(cause)),
  ];
}

export function modelTable(summary, onChoose) {
  if (summary.models.length < 2) return null;
  const name = ({ model }) =>
    model === "other" ? model : h("button.link", { type: "button", title: model, onclick: () => onChoose(model) }, model);
  const share = (verdicts, verdict) =>
    verdicts[verdict] > 0 &&
    h(`i.${verdict}`, { title: `${words(verdict)}: ${percent(verdicts[verdict], sum(verdicts))}`, style: { flexGrow: verdicts[verdict] } });
  const budget = ([key, , percentile]) => [
    `${key.split("_")[0].toUpperCase()} ${percentile}`,
    percentile === "p50" ? "number.wide" : "number",
    ({ budgets }) => h(`span.${budgets[key].met === false ? "over" : ""}`, null, estimate(budgets[key])),
  ];
  return table(
    [
      ["Model", "name", name],
      ["Streams", "number.wide", (each) => number(sum(each.verdicts))],
      ["Verdicts", "picture.wide", ({ verdicts }) => h("div.shares", null, VERDICTS.map((verdict) => share(verdicts, verdict)))],
      ["Stall time", "number", (each) => duration(sum(each.stall_ms) || null)],
      ...BUDGETS.map(budget),
    ],
    summary.models.toSorted((a, b) => sum(b.stall_ms) - sum(a.stall_ms)),
  );
}
