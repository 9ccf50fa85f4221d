// How much room each engine has left, where its time goes, and how requests would be served at another load.

import { split } from "./chart.js";
import { card, h, heading, prose, svg } from "./dom.js";
import { count, duration, percent, rate, roundUp } from "./format.js";

const SHOWN = 2;
const NAMED = 3;
const NEARLY_FULL = 0.8; // as in judge/load.py
const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [360, 170, 48, 14, 34, 34];
const PARTS = { step: "the step", context: "running streams", prefill: "others' prefill" };
const LIMITS = {
  stalled: "streams stall behind other requests' prefill",
  slow: "tokens come too slowly",
  slow_start: "first tokens come too late",
  admission: "requests queue to be admitted",
};

const levelOf = (used) => (used > 1 ? "bad" : used >= NEARLY_FULL ? "warning" : "good");
const name = ({ model, models, replica }) => (models ?? [model]).join(", ") + (replica ? ` on ${replica}` : "");

/** One figure against the rate of requests: a line for what is predicted, and dots for what was measured. */
function plot(engine, loadLabel, title, figure, top, format, objective) {
  const { predicted, observed = [], requests_per_second: today, capacity_per_second: capacity, capacity_range: [low, high] } = engine;
  const most = Math.max(today, high, ...[...predicted, ...observed].map((each) => each.requests_per_second));
  const x = (load) => LEFT + ((WIDTH - LEFT - RIGHT) * load) / most;
  const y = (value) => HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * Math.min(1, value / top);
  const level = (value, kind) => [
    svg("line", { class: kind, x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    kind === "grid" && svg("text", { class: "level", x: LEFT - 5, y: y(value) + 4 }, format(value)),
  ];
  const mark = (kind, load, text, row) =>
    svg("g", { class: kind },
      svg("line", { x1: x(load), x2: x(load), y1: row + 3, y2: y(0) }),
      svg("text", { x: x(load), y: row, "text-anchor": load > 0.85 * most ? "end" : "middle" }, `${text} ${rate(load)}`),
    );
  const step = roundUp(most / 5);
  const loads = Array.from({ length: Math.floor(most / step) + 1 }, (_, index) => index * step);
  return h("figure.curve", null,
    h("h3.note", null, title),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${title}, against requests a second` },
      svg("rect", { class: "range", x: x(low), width: x(high) - x(low), y: TOP, height: y(0) - TOP }),
      [0, top / 2, top].map((value) => level(value, "grid")),
      objective && level(objective, "threshold"),
      loads.map((load) => svg("text", { class: "time", x: x(load), y: y(0) + 14 }, rate(load))),
      svg("text", { class: "time", x: x(most / 2), y: HEIGHT - 4 }, "requests a second"),
      svg("polyline", { points: predicted.map((each) => `${x(each.requests_per_second)},${y(each[figure])}`).join(" ") }),
      observed.map((each) => svg("circle", { cx: x(each.requests_per_second), cy: y(each[figure]), r: 2.2 })),
      mark("today", today, loadLabel, 10),
      capacity > 0 && mark("capacity", capacity, "capacity", 24),
    ),
  );
}

function known(engine, ofLog) {
  const { requests_per_second: today, capacity_per_second: capacity, capacity_range: [low, high], predicted } = engine;
  const used = today / capacity, limit = LIMITS[engine.limited_by];
  const peak = ofLog ? Math.max(0, ...(engine.peaks ?? []).map((each) => each.per_second)) : 0, fullest = Math.max(today, peak) / capacity;
  const loadLabel = ofLog ? "average" : "today";
  const slowest = roundUp(Math.max(1, ...predicted.map((each) => each.tpot_p50_ms)));
  return h(`article.room.${levelOf(capacity ? fullest : Infinity)}`, { "data-key": name(engine) },
    h("div", null,
      h("h3", null, h("bdi", null, name(engine))),
      h("p.value", null, capacity ? `${Math.round(100 * used)}%` : "No room", h("span.note", null, capacity ? `of its capacity${ofLog ? ", on average" : ""}` : "within these budgets")),
      h("p", null,
        `It ${ofLog ? "got" : "gets"} ${rate(today)} requests a second, which ${ofLog ? "took" : "take"} ${percent(engine.utilization)} of its time. `,
        peak > today && `At its peak it got ${rate(peak)}. `,
        capacity ? `It can take about ${rate(capacity)} (${rate(low)} to ${rate(high)}). Beyond that, ${limit}.` : `At any load, ${limit}.`,
      ),
    ),
    plot(engine, loadLabel, "Served well", "goodput", 1, percent, engine.objective),
    plot(engine, loadLabel, "Median time per token", "tpot_p50_ms", slowest, duration),
    h("div.pace", null, h("h3.note", null, "Where the time between tokens goes"), split(engine.pace_parts_ms, duration, PARTS)),
    h("p.note", null,
      `Lines are predicted from ${count(engine.samples, "stream")}, with a median error of ${percent(engine.error)}. Dots were measured. `,
      engine.tokens_estimated && "Tokens were estimated from bytes and chunks. ",
      !engine.admission && "A limit on admission, such as the size of the KV cache, cannot be seen before it is reached.",
    ),
  );
}

function unknown([why, engines]) {
  const rest = engines.length > NAMED ? ` and ${engines.length - NAMED} more` : "";
  return h("p.note", null, "The capacity of ", h("bdi", null, engines.slice(0, NAMED).map(name).join(", ")), `${rest} is unknown. `, prose(why));
}

/** One sentence on the fullest engine, for the first screen. The card from `room` has the rest. */
export function roomInShort(engines = []) {
  const fullest = engines.find((each) => !each.unknown);
  if (!engines.length) return null;
  if (!fullest) return h("p.room-left.idle", null, h("strong", null, "Room left: unknown. "), prose(engines[0].unknown));
  const { requests_per_second: today, capacity_per_second: capacity } = fullest;
  return h(`p.room-left.${levelOf(capacity ? today / capacity : Infinity)}`, null,
    h("strong", null, `Room left: ${today < capacity ? `${Math.round(100 * (1 - today / capacity))}%` : "none"}. `),
    h("bdi", null, name(fullest)), engines.length > 1 ? ", the fullest engine that is known," : "",
    capacity ? ` gets ${rate(today)} requests a second, and can take about ${rate(capacity)}.` : " misses its budgets at any load.",
  );
}

/** The fullest come first. The load of a log is its average, and that of a running proxy is the latest. */
export function room(engines = [], { ofLog = false } = {}) {
  const fitted = engines.filter((each) => !each.unknown), rest = fitted.slice(SHOWN), draw = (each) => known(each, ofLog);
  return engines.length > 0 && card("engines",
    heading("Room left"),
    fitted.slice(0, SHOWN).map(draw),
    rest.length > 0 && h("details", null, h("summary", null, `and ${count(rest.length, "engine")} with more room`), rest.map(draw)),
    [...Map.groupBy(engines.filter((each) => each.unknown), (each) => each.unknown)].map(unknown),
  );
}
