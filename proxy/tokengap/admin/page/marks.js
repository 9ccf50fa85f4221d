// What the plot of a stream consists of: its chunks and bands as data, and each as SVG on a given scale.

import { svg } from "./dom.js";
import { duration, roundUp, tick, words } from "./format.js";

export const LANES = [["produced", 44], ["arrived", 96], ["sent", 148]];
export const [TOP, GAPS_TOP, BASE, HEIGHT] = [4, 196, 300, 326];
const TICK = 9; // half a lane's height
const BANDS_END = LANES[2][1] + 2 * TICK;

/** Whether a stall is this gap, give or take what separates the choices of one step. */
const covers = ({ at_ms, gap_ms }, from, to) => Math.min(to, at_ms + gap_ms) - Math.max(from, at_ms) > Math.max(gap_ms, to - from) / 2;

/** The timeline's columns as rows. Where it was thinned, a gap is the mean over the chunks left out. */
export function chunksOf({ timeline, stalls = [], stall_count, stall_ms = {}, stall_threshold_ms }) {
  const causes = Object.keys(stall_ms);
  // A record lists only its longest stalls. The cause of the rest is known if there was just one.
  const unlisted = stall_count > stalls.length ? (causes.length === 1 ? causes[0] : "idle") : null;
  return timeline.chunk.map((chunk, row) => {
    const [produced, arrived, sent] = LANES.map(([name]) => timeline[`${name}_ms`][row]);
    if (!row) return { chunk, produced, arrived, sent };
    const steps = chunk - timeline.chunk[row - 1], before = timeline.sent_ms[row - 1], gap = (sent - before) / steps;
    const stall = steps === 1 && stalls.find((each) => covers(each, before, sent));
    const cause = stall ? stall.cause : steps === 1 && gap > stall_threshold_ms ? unlisted : null;
    return { chunk, produced, arrived, sent, steps, before, gap, cause, listed: Boolean(stall) };
  });
}

/**
 * Each stretch to shade. One that is `aside` belongs to another choice, since the drawn one flowed through it.
 * Its `unread` lanes are empty because this proxy was not reading, whatever upstream did.
 */
export function bandsOf(record, chunks) {
  const { stalls = [], verdict, duration_ms, silent_ms } = record;
  const stallBand = (kind, from, length, name) => {
    const within = (lane) => chunks.some((each) => Math.abs(each[lane] - from - length / 2) < length * 0.4);
    const unread = (kind === "client" || kind === "proxy") && !within("arrived") && LANES.slice(0, 2).filter(([lane]) => !within(lane));
    return { kind, from, length, name, stall: true, unread, aside: record.choices > 1 && within("sent") };
  };
  return [
    { kind: !record.stall_count && verdict && verdict !== "smooth" ? verdict : "wait", from: 0, length: chunks[0].sent, name: "first token" },
    ...stalls.map(({ cause, reason, at_ms, gap_ms }) => stallBand(cause, at_ms, gap_ms, words(cause) + (reason ? `: ${reason}` : ""))),
    ...chunks.filter((each) => each.cause && !each.listed).map((each) => stallBand(each.cause, each.before, each.gap)),
    ...(record.overdue ? [{ kind: "hanging", from: duration_ms - silent_ms, length: silent_ms, name: "silent now" }] : []),
  ];
}

export function band({ kind, from, length, name, stall, unread, aside }, { x, left, right }) {
  const start = Math.max(left, x(from)), end = Math.min(right, x(from + length)), middle = (start + end) / 2;
  if (end <= start) return null;
  const fitting = (...labels) => labels.find((text) => text.length * 6.8 + 8 < end - start);
  const box = (y, height, more) => svg("rect", { x: start, width: Math.max(1, end - start - 1), y, height, rx: 3, ...more });
  return svg("g", { class: `band ${kind}${stall ? " stall" : ""}${aside ? " aside" : ""}` },
    aside ? box(BANDS_END + 2, 7) : box(TOP, BANDS_END - TOP),
    name && !aside && svg("text", { x: middle, y: TOP + 17 }, fitting(`${name} · ${duration(length)}`, `${name.split(":")[0]} · ${duration(length)}`, duration(length))),
    unread && !aside && unread.map(([, y]) => [
      box(y - TICK, 2 * TICK, { class: "unread" }),
      svg("text", { x: middle, y: y + 4 }, fitting("not read")),
    ]),
  );
}

export function lanes({ left, right }) {
  return LANES.map(([name, y]) => [
    svg("rect", { class: "lane", x: left, width: right - left, y: y - TICK, height: 2 * TICK, rx: 3 }),
    svg("text", { class: "label", x: left - 8, y: y + 4 }, name),
  ]);
}

export function ticks(chunks, { x }) {
  return LANES.map(([name, y]) => svg("path", { class: `ticks ${name}`, d: chunks.map((each) => `M${x(each[name])} ${y - TICK}v${2 * TICK}`).join("") }));
}

/** From lane to lane, and `through` the lanes themselves. */
export function journey(chunk, { x }, through, passed = LANES) {
  return passed.map(([name, y], lane) => `${lane ? "L" : "M"}${x(chunk[name])} ${y - TICK}${through ? "v" : "m0 "}${2 * TICK}`).join("");
}

/** Output that waited for this proxy to read has no line to `arrived`, where a fan would accuse a buffer. */
export function journeys(chunks, bands, scale) {
  const unread = bands.filter((each) => each.unread);
  const waited = ({ produced, arrived }) => unread.some(({ from, length }) => produced < from + length && arrived > from + length * 0.9);
  return svg("path", { class: "journeys", d: chunks.map((each) => journey(each, scale, false, LANES.slice(waited(each) ? 1 : 0))).join("") });
}

export function timeAxis({ x, left, right, from, to }) {
  const step = roundUp(((to - from) * 60) / (right - left));
  const marks = [];
  for (let n = Math.ceil(from / step); n * step <= to; n++) {
    const at = x(n * step);
    marks.push(svg("line", { class: "grid", x1: at, x2: at, y1: LANES[0][1] - TICK, y2: BASE + 4 }));
    if (at < right - 16) marks.push(svg("text", { class: "time", x: at, y: BASE + 19 }, tick(n * step)));
  }
  return marks;
}

/** On a square-root scale, so that a 20 ms cadence is still visible beside a stall of seconds. */
export function gaps(chunks, { x, left, right }, threshold) {
  const measured = chunks.filter((each) => each.gap != null);
  const top = roundUp(Math.max(threshold * 1.2, ...measured.map((each) => each.gap)));
  const y = (ms) => BASE - Math.sqrt(Math.max(0, ms) / top) * (BASE - GAPS_TOP);
  const level = (ms, kind, labelled) => [
    svg("line", { class: kind, x1: left, x2: right, y1: y(ms), y2: y(ms) }),
    labelled && svg("text", { class: "level", x: left - 8, y: y(ms) + 4 }, tick(ms)),
  ];
  const axis = [
    svg("text", { class: "caption", x: left + 6, y: GAPS_TOP - 6 }, right - left > 320 ? "Gap before each chunk, as sent (square-root scale)" : "Gaps (square-root scale)"),
    level(0, "grid", true), level(top, "grid", true),
    level(threshold, "threshold", y(threshold) - GAPS_TOP > 12 && BASE - y(threshold) > 12),
  ];
  const bars = [...Map.groupBy(measured, (each) => each.cause)].map(([cause, own]) =>
    svg("path", { class: cause ? `gaps long ${cause}` : "gaps smooth", d: own.map((each) => `M${x(each.sent)} ${BASE}V${y(each.gap).toFixed(1)}`).join("") }),
  );
  return { axis, bars };
}
