// The parts of a stream's plot: its chunks and bands as data, and each as SVG on a given scale.

import { svg } from "./dom.js";
import { duration, roundUp, silenceOf, tick, words } from "./format.js";

export const LANES = [["produced", 44], ["arrived", 96], ["sent", 148]];
export const [TOP, GAPS_TOP, BASE, HEIGHT] = [4, 196, 300, 326];
const TICK = 9; // half a lane's height
const BANDS_END = LANES[2][1] + 2 * TICK;

/** Say whether a stall is this gap. The choices of one step come at slightly different times. */
const covers = ({ at_ms, gap_ms }, from, to) => Math.min(to, at_ms + gap_ms) - Math.max(from, at_ms) > Math.max(gap_ms, to - from) / 2;

/** A log from before 0.3.0 has no `unread`. There, a stall of the client or the proxy without arrivals shows it. */
function unreadOf({ unread, unread_chunks, stalls = [], timeline }) {
  if (unread_chunks != null || unread) return unread ?? [];
  const { chunk, produced_ms: produced, arrived_ms: arrived } = timeline;
  return stalls.flatMap(({ cause, open, at_ms, gap_ms }) => {
    if (open || !["client", "proxy"].includes(cause) || arrived.some((at) => Math.abs(at - at_ms - gap_ms / 2) < gap_ms * 0.4)) return [];
    const waited = chunk.filter((_, row) => produced[row] <= at_ms + gap_ms && arrived[row] > at_ms + gap_ms * 0.9);
    return [{ at_ms, length_ms: gap_ms, first_chunk: waited[0], last_chunk: waited.at(-1) }];
  });
}

/**
 * Turn the timeline's columns into rows. Where chunks were left out, a gap is their mean.
 * Of a chunk that is `unread`, only the time when it was sent is known.
 */
export function chunksOf(record) {
  const { timeline, stalls = [], stall_count, stall_ms = {}, stall_threshold_ms } = record, stretches = unreadOf(record);
  const causes = Object.keys(stall_ms);
  // A record lists only its longest stalls. The cause of the rest is known if there was just one.
  const unlisted = stall_count > stalls.length ? (causes.length === 1 ? causes[0] : "idle") : null;
  return timeline.chunk.map((chunk, row) => {
    const [produced, arrived, sent] = LANES.map(([name]) => timeline[`${name}_ms`][row]);
    const unread = stretches.some((each) => each.first_chunk <= chunk && chunk <= each.last_chunk);
    if (!row) return { chunk, produced, arrived, sent, unread };
    const steps = chunk - timeline.chunk[row - 1], before = timeline.sent_ms[row - 1], gap = (sent - before) / steps;
    const stall = steps === 1 && stalls.find((each) => covers(each, before, sent));
    const cause = stall ? stall.cause : steps === 1 && gap > stall_threshold_ms ? unlisted : null;
    return { chunk, produced, arrived, sent, unread, steps, before, gap, cause, listed: Boolean(stall) };
  });
}

/** List the stretches to shade. A stall that is `aside` belongs to another choice than the one that is drawn. */
export function bandsOf(record, chunks) {
  const { stalls = [], verdict, duration_ms, silent_ms } = record;
  const stallBand = (kind, from, length, name) => {
    const aside = record.choices > 1 && chunks.some((each) => Math.abs(each.sent - from - length / 2) < length * 0.4);
    return { kind, from, length, name, stall: true, aside };
  };
  const silence = silenceOf(record);
  return [
    { kind: !record.stall_count && verdict && verdict !== "smooth" ? verdict : "wait", from: 0, length: chunks[0].sent, name: "first token" },
    ...stalls.map(({ cause, reason, at_ms, gap_ms }) => stallBand(cause, at_ms, gap_ms, words(cause) + (reason ? `: ${reason}` : ""))),
    ...chunks.filter((each) => each.cause && !each.listed).map((each) => stallBand(each.cause, each.before, each.gap)),
    ...(record.overdue ? [{ ...silence, from: duration_ms - silent_ms, length: silent_ms }] : []),
  ];
}

/**
 * List the stretches in which the upper lanes say nothing of upstream. Either this proxy was not reading, or the
 * chunks were never sent and so are not in the timeline.
 */
export function unknownsOf(record) {
  const { stalls = [], overdue, silent_for, silent_ms, duration_ms } = record;
  const unsentSince = stalls.filter(({ open, cause }) => open && (cause === "client" || cause === "proxy")).map((stall) => stall.at_ms);
  if (overdue && silent_for === "client") unsentSince.push(duration_ms - silent_ms);
  return [
    ...unreadOf(record).map(({ at_ms, length_ms }) => ({ from: at_ms, length: length_ms, why: "this proxy was not reading" })),
    ...unsentSince.map((from) => ({ from, length: duration_ms - from, why: "chunks that were not sent are not drawn" })),
  ];
}

/** Give the means to draw within a stretch of time, or null if it is out of view. A label is the first text that fits. */
function within(from, length, { x, left, right }) {
  const start = Math.max(left, x(from)), end = Math.min(right, x(from + length));
  return end <= start ? null : {
    box: (y, height) => svg("rect", { x: start, width: Math.max(1, end - start - 1), y, height, rx: 3 }),
    label: (y, ...texts) => svg("text", { x: (start + end) / 2, y }, texts.find((text) => text.length * 6.8 + 8 < end - start)),
  };
}

export function band({ kind, from, length, name, stall, aside }, scale) {
  const draw = within(from, length, scale), time = duration(length);
  return draw && svg("g", { class: `band ${kind}${stall ? " stall" : ""}${aside ? " aside" : ""}` },
    aside ? draw.box(BANDS_END + 2, 7) : draw.box(TOP, BANDS_END - TOP),
    name && !aside && draw.label(TOP + 17, `${name} · ${time}`, `${name.split(":")[0]} · ${time}`, time),
  );
}

export function unknown({ from, length, why }, scale) {
  const draw = within(from, length, scale);
  return draw && svg("g", { class: "unknown" },
    LANES.slice(0, 2).map(([, y]) => [draw.box(y - TICK, 2 * TICK), draw.label(y + 4, `not known: ${why}`, "not known", "?")]),
  );
}

export function lanes({ left, right }) {
  return LANES.map(([name, y]) => [
    svg("rect", { class: "lane", x: left, width: right - left, y: y - TICK, height: 2 * TICK, rx: 3 }),
    svg("text", { class: "label", x: left - 8, y: y + 4 }, name),
  ]);
}

export function ticks(chunks, { x }) {
  const known = (name) => chunks.filter((each) => name === "sent" || !each.unread);
  return LANES.map(([name, y]) => svg("path", { class: `ticks ${name}`, d: known(name).map((each) => `M${x(each[name])} ${y - TICK}v${2 * TICK}`).join("") }));
}

/** Draw a chunk's line from lane to lane and, with `through`, across the lanes too. */
export function journey(chunk, { x }, through) {
  return LANES.slice(chunk.unread ? 2 : 0).map(([name, y], lane) => `${lane ? "L" : "M"}${x(chunk[name])} ${y - TICK}${through ? "v" : "m0 "}${2 * TICK}`).join("");
}

export function journeys(chunks, scale) {
  return svg("path", { class: "journeys", d: chunks.map((each) => journey(each, scale, false)).join("") });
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

/** The scale is a square root, so that a 20 ms gap is still visible beside a stall of seconds. */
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
