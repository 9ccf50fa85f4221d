// The panels that explain goodput. `linkTo`, where given, makes the address that lists a figure's requests.

import { bars, shares, split, stepColumns } from "./chart.js";
import { card, h, heading, link, table } from "./dom.js";
import { ABSENT, CAUSES, OTHER, REASONS, badge, count, duration, estimate, number, percent, servedWell, span, sum } from "./format.js";
import { goodFirst } from "./goodput.js";

const FIGURES = { ttft: ["First token", "stream"], tbt: ["Between tokens", "gap"] };
const SHOWN_ROWS = 6;
export const TTFT_PARTS = { server: "server, unexplained", hold: "in this proxy" };

export function budgetTiles(figures) {
  const tile = ([name, figure]) => {
    const [measured, percentile] = name.split("_");
    const [title, unit] = FIGURES[measured];
    const budget = figure.by_model ? "by model" : duration(figure.budget_ms);
    return h(`div.card.tile.${figure.samples ? (figure.met ? "good" : "bad") : "idle"}`, { "data-budget": name },
      h("header", null,
        h("h2", null, `${title} `, h("span.note", null, percentile)),
        figure.samples > 0 && h("span.state", null, figure.met ? "within budget" : "over budget"),
      ),
      h("p.value", { title: "Estimated from histogram buckets" }, estimate(figure), h("span.note", null, `budget ${budget}`)),
      figures.steps && bars({ columns: stepColumns(figures, (step) => ({ idle: step[`${name}_ms`] ?? 0 })), budget: figure.by_model ? undefined : figure.budget_ms }),
      h("p.note", null, figure.samples ? `${percent(figure.over, figure.samples)} of ${count(figure.samples, unit)} over budget` : `No ${unit}s${figures.steps ? " yet" : ""}`),
    );
  };
  return h("section.tiles", { "aria-label": "Budgets", "data-key": "tiles" }, Object.entries(figures.budgets).map(tile));
}

export function stallTime(summary, linkTo) {
  const { stall_ms, stall_reason_ms, stalls, verdicts } = summary;
  const reason = (name) => stall_reason_ms[name] > 0 && link(linkTo({ reason: name }), "note", `${name} ${duration(stall_reason_ms[name])}`);
  const cause = (name) =>
    h(`div.cause.${stall_ms[name] || verdicts[name] ? "" : "quiet"}`, null,
      link(linkTo({ cause: name }), "", badge(name), h("strong", null, duration(stall_ms[name] || null))),
      h("span.note", null, `${count(stalls[name], "stall")}, ${count(verdicts[name], "stream")}`),
      REASONS[name]?.map(reason),
    );
  return card("stall-time",
    heading("Stall time by cause"),
    bars({
      columns: stepColumns(summary, (step) => step.stall_ms),
      caption: `over all streams, per ${span(summary.step_seconds)}`,
      labels: [`${span(summary.window_seconds)} ago`, "now"],
    }),
    h("div.causes", null, CAUSES.map(cause)),
  );
}

export function ttftParts({ ttft_parts_ms: parts, budgets }) {
  const streams = budgets.ttft_p50.samples;
  return sum(parts) > 0 && streams > 0 &&
    card("ttft-parts", heading("Where the wait for the first token goes", "mean per stream"), split(parts, (ms) => duration(ms / streams), TTFT_PARTS));
}

/** The first `shown` rows, and the rest behind a line that opens them. */
function folded(rows, shown, draw) {
  const rest = rows.slice(shown);
  return [draw(rows.slice(0, shown)), rest.length > 0 && h("details", null, h("summary", null, `and ${number(rest.length)} more`), draw(rest))];
}

const flagged = (missed, text, title) => h(`span.${missed ? "over" : ""}`, { title }, text);

/** A long name wraps and is never cut, because two names may differ only at their end. */
const wholeName = (name, href) => link(href, "opens", h("bdi", { style: { whiteSpace: "normal", overflowWrap: "break-word" } }, name));

export const servedColumn = ["Served well", "number", ({ goodput }) => flagged(goodput.met === false, servedWell(goodput), `objective ${percent(goodput.objective)}`)];

/** Denied requests are not judged, so they need a column of their own. It is left out if there are none. */
export function deniedColumn(rows, countsOf) {
  const cell = ({ denied, shut_out }) => flagged(shut_out, denied ? number(denied) : ABSENT);
  return rows.some((row) => countsOf(row).denied) ? [["Denied", "number", (row) => cell(countsOf(row))]] : [];
}

export function modelTable(models, linkTo, shown = SHOWN_ROWS) {
  if (!models.length) return null;
  const budget = (name) => [
    name.replace(/^[a-z]+_/, (figure) => figure.toUpperCase().replace("_", " ")),
    "number",
    ({ budgets: { [name]: figure } }) =>
      flagged(figure.met === false, estimate(figure), `${count(figure.samples, "sample")}; budget ${duration(figure.budget_ms)}`),
  ];
  const columns = [
    ["Model", "name", ({ model }) => wholeName(model, model === OTHER ? null : linkTo?.({ model }))],
    servedColumn,
    ["Results", "picture", (each) => shares(goodFirst(each.results, each.goodput))],
    ["Judged", "number", (each) => number(each.goodput.callers)],
    ...deniedColumn(models, (each) => each.goodput),
    ["Stall time", "number", (each) => duration(sum(each.stall_ms) || null)],
    ...Object.keys(models[0].budgets).map(budget),
  ];
  return card("models", folded(models, shown, (rows) => table(columns, rows, { key: (each) => each.model, stacks: true })));
}

export function tagTable(tags, linkTo, shown = SHOWN_ROWS) {
  const key = ({ tag, value }) => `${tag}=${value}`;
  const served = ({ callers, harmed, shut_out }) => flagged(shut_out || !callers, callers ? servedWell({ good: callers - harmed, callers, shut_out }) : "denied");
  const columns = [
    ["Tag", "name", (each) => wholeName(key(each), linkTo?.({ tag: key(each) }))],
    ["Served well", "number", served],
    ["Results", "picture", ({ callers, harmed, denied = 0 }) => shares({ good: callers - harmed, harmed, denied })],
    ["Judged", "number", (each) => number(each.callers)],
    ["Harmed", "number", (each) => number(each.harmed)],
    ...deniedColumn(tags, (each) => each),
  ];
  return tags.length > 0 && card("tags", folded(tags, shown, (rows) => table(columns, rows, { key, stacks: true })));
}
