// A stream's chunks on one time axis: three lanes of moments, and under them the gap before each chunk.

import { fill, h, svg } from "./dom.js";
import { badge, count, duration, number, roundDuration, roundUp, words } from "./format.js";

const LANES = [["produced", 44], ["arrived", 96], ["sent", 148]];
const TICK = 9; // half a lane's height
const [TOP, GAPS_TOP, BASE, HEIGHT] = [4, 196, 300, 326];
const LEAST_SPAN_MS = 1;
const LEAST_DRAG = 6;

/** The timeline's columns as rows. Where it was thinned, a gap is the mean over the chunks left out. */
function chunksOf({ timeline, stalls, stall_ms }, threshold) {
  const causes = Object.keys(stall_ms ?? {});
  return timeline.chunk.map((chunk, row) => {
    const [produced, arrived, sent] = LANES.map(([name]) => timeline[`${name}_ms`][row]);
    if (!row) return { chunk, produced, arrived, sent };
    const steps = chunk - timeline.chunk[row - 1];
    const before = timeline.sent_ms[row - 1];
    const gap = (sent - before) / steps;
    const listed = steps === 1 && stalls.find((stall) => stall.chunk === chunk - 1 && Math.abs(stall.at_ms - before) < 1);
    // A record lists only its longest stalls. The cause of the rest is known if there was just one.
    const cause = gap > threshold ? (listed?.cause ?? (causes.length === 1 ? causes[0] : "idle")) : null;
    return { chunk, produced, arrived, sent, steps, before, gap, cause };
  });
}

export class Plot {
  #canvas = h("div.canvas", { tabindex: 0, role: "group", "aria-label": "Chunk times. The arrow keys step through the chunks." });
  #readout = h("p.readout", { "aria-live": "polite" });
  #legend = h("span.legend");
  #note = h("p.note");
  #reset = h("button", { type: "button", hidden: "", onclick: () => this.#zoomTo(null) }, "Show all");
  #cursor = svg("path", { class: "cursor" });
  #brush = svg("rect", { class: "brush", y: TOP, height: BASE - TOP, width: 0 });
  #record; #threshold; #scale;
  #chunks = [];
  #zoom = null;
  #dragFrom = null;
  #current = -1;

  constructor() {
    const canvas = this.#canvas;
    this.element = h("section.card.plot", { hidden: "" },
      h("header", null, h("h2", null, "Each chunk's times"), this.#legend, this.#reset),
      canvas, this.#readout, this.#note,
    );
    const pointer = (event) => event.clientX - canvas.getBoundingClientRect().left;
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.#dragFrom = pointer(event);
      canvas.setPointerCapture(event.pointerId);
      this.#move(pointer(event));
    });
    canvas.addEventListener("pointermove", (event) => this.#move(pointer(event)));
    canvas.addEventListener("pointerup", (event) => this.#drop(pointer(event)));
    canvas.addEventListener("pointercancel", () => this.#drop(this.#dragFrom));
    canvas.addEventListener("dblclick", () => this.#zoomTo(null));
    canvas.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) this.#point(Math.max(0, Math.min(this.#chunks.length - 1, this.#current + step)));
      else if (event.key === "Escape") this.#zoomTo(null);
    });
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  show(record, { stall_threshold_ms: threshold }) {
    this.element.hidden = !record.timeline;
    if (!record.timeline) return;
    this.#record = record;
    this.#threshold = threshold;
    this.#chunks = chunksOf(record, threshold);
    fill(this.#legend, Object.keys(record.stall_ms).map(badge));
    const shown = this.#chunks.length, last = this.#chunks.at(-1).chunk;
    fill(this.#note, [
      record.basis === "server_clock" ? "Produced times come from the server's clock." : "Produced times are inferred from the shape of arrivals.",
      "A slanting line is a chunk being held.",
      shown < last && `Thinned to ${number(shown)} of ${count(last, "chunk")}, so denser marks do not mean a faster stream.`,
      record.choices && `This is the first of ${record.choices} choices.`,
      this.#chunks.some((each) => each.cause === "idle") && "Grey stalls are too short to be listed.",
      record.live && "The last two seconds may not be drawn yet.",
    ].filter(Boolean).join(" "));
    this.#draw();
  }

  showStall({ at_ms, gap_ms, chunk }) {
    this.#zoomTo([at_ms - gap_ms / 4, at_ms + gap_ms * 1.25]);
    this.#point(this.#chunks.findIndex((each) => each.chunk > chunk));
    this.element.scrollIntoView({ block: "nearest" });
  }

  #zoomTo(range) {
    this.#zoom = range && [Math.max(0, range[0]), Math.max(range[1], Math.max(0, range[0]) + LEAST_SPAN_MS)];
    this.#reset.hidden = !range;
    this.#draw();
  }

  #move(at) {
    if (!this.#scale) return;
    if (this.#dragFrom !== null) {
      this.#brush.setAttribute("x", Math.min(at, this.#dragFrom));
      this.#brush.setAttribute("width", Math.abs(at - this.#dragFrom));
    }
    // The chunk whose gap is under the pointer.
    const next = this.#chunks.findIndex((each) => each.sent >= this.#scale.time(at));
    this.#point(next < 0 ? this.#chunks.length - 1 : next);
  }

  #drop(at) {
    const from = this.#dragFrom;
    this.#dragFrom = null;
    this.#brush.setAttribute("width", 0);
    if (from !== null && Math.abs(at - from) >= LEAST_DRAG) this.#zoomTo([Math.min(at, from), Math.max(at, from)].map(this.#scale.time));
  }

  #point(index) {
    const each = this.#chunks[(this.#current = index)];
    this.#cursor.setAttribute("d", each ? journey(each, this.#scale.x, true) : "");
    if (!each) return fill(this.#readout, h("span.note", null, "Point at a chunk for its times. Drag to zoom."));
    const item = (name, value) => h("span", null, h("span.note", null, `${name} `), value);
    return fill(this.#readout,
      h("strong", null, `Chunk ${number(each.chunk)}`),
      item("produced at", `${(each.produced / 1000).toFixed(3)} s`),
      item("arrived", `+${duration(each.arrived - each.produced)}`),
      item("sent", `+${duration(each.sent - each.arrived)}`),
      each.gap != null && item(each.steps > 1 ? "mean gap" : "gap before it", duration(each.gap)),
      each.cause && each.cause !== "idle" && badge(each.cause),
    );
  }

  #draw() {
    const width = this.#canvas.clientWidth, record = this.#record;
    if (!record || !width) return;
    const left = 66, right = width - 6;
    const [from, to] = this.#zoom ?? [0, Math.max(record.duration_ms, LEAST_SPAN_MS) * 1.01];
    const x = (ms) => +(left + ((ms - from) / (to - from)) * (right - left)).toFixed(2);
    this.#scale = { x, left, right, from, to, time: (at) => from + ((at - left) / (right - left)) * (to - from) };
    const visible = this.#chunks.filter((each) => each.sent >= from && Math.min(each.produced, each.before ?? Infinity) <= to);
    const [gapAxis, gapBars] = gaps(visible, this.#scale, this.#threshold);
    const ticks = ([name, y]) => svg("path", { class: `ticks ${name}`, d: visible.map((each) => `M${x(each[name])} ${y - TICK}v${2 * TICK}`).join("") });
    fill(this.#canvas,
      svg("svg", { width, height: HEIGHT, "aria-hidden": true },
        svg("clipPath", { id: "plot-area" }, svg("rect", { x: left, width: right - left, height: HEIGHT })),
        timeAxis(this.#scale),
        LANES.map(([name, y]) => [
          svg("rect", { class: "lane", x: left, width: right - left, y: y - TICK, height: 2 * TICK, rx: 3 }),
          svg("text", { class: "label", x: left - 8, y: y + 4 }, name),
        ]),
        gapAxis,
        svg("g", { "clip-path": "url(#plot-area)", class: visible.length > (right - left) / 3 ? "dense" : "" },
          bands(record, this.#chunks, this.#scale, this.#threshold),
          svg("path", { class: "journeys", d: visible.map((each) => journey(each, x, false)).join("") }),
          LANES.map(ticks), gapBars, this.#cursor, this.#brush,
        ),
      ),
    );
    this.#point(this.#current);
  }
}

/** From lane to lane, and `through` the lanes themselves. */
function journey(chunk, x, through) {
  return LANES.map(([name, y], lane) => `${lane ? "L" : "M"}${x(chunk[name])} ${y - TICK}${through ? "v" : "m0 "}${2 * TICK}`).join("");
}

function timeAxis({ x, left, right, from, to }) {
  const step = roundUp(((to - from) * 60) / (right - left));
  const marks = [];
  for (let n = Math.ceil(from / step); n * step <= to; n++) {
    const at = x(n * step);
    marks.push(svg("line", { class: "grid", x1: at, x2: at, y1: LANES[0][1] - TICK, y2: BASE + 4 }));
    if (at < right - 16) marks.push(svg("text", { class: "time", x: at, y: BASE + 19 }, roundDuration(n * step)));
  }
  return marks;
}

function bands(record, chunks, { x, left, right }, silentAfter) {
  const band = (kind, from, length, labels) => {
    const start = Math.max(left, x(from)), end = Math.min(right, x(from + length));
    const label = labels.find((text) => text.length * 6.8 + 8 < end - start);
    return end > start && svg("g", { class: `band ${kind}` },
      svg("rect", { x: start, width: Math.max(1, end - start - 1), y: TOP, height: LANES[2][1] + 2 * TICK - TOP, rx: 3 }),
      label && svg("text", { x: (start + end) / 2, y: TOP + 17 }, label),
    );
  };
  const named = (kind, name, from, length) => band(kind, from, length, [`${name} · ${duration(length)}`, duration(length)]);
  const listed = (each) => record.stalls.some((stall) => Math.abs(stall.at_ms - each.before) < 1);
  const atOnce = !record.stall_count && record.verdict !== "smooth";
  return [
    named(atOnce ? record.verdict : "wait", "first token", 0, chunks[0].sent),
    record.stalls.map((stall) => named(`stall ${stall.cause}`, words(stall.cause), stall.at_ms, stall.gap_ms)),
    chunks.filter((each) => each.cause && !listed(each)).map((each) => band(each.cause, each.before, each.sent - each.before, [])),
    record.silent_ms > silentAfter && named("bad", "silent now", record.duration_ms - record.silent_ms, record.silent_ms),
  ];
}

/** On a square-root scale, so that a 20 ms cadence is still visible beside a stall of seconds. */
function gaps(chunks, { x, left, right }, threshold) {
  const measured = chunks.filter((each) => each.gap != null);
  const top = roundUp(Math.max(threshold * 1.2, ...measured.map((each) => each.gap)));
  const y = (ms) => BASE - Math.sqrt(Math.max(0, ms) / top) * (BASE - GAPS_TOP);
  const level = (ms, kind, labelled) => [
    svg("line", { class: kind, x1: left, x2: right, y1: y(ms), y2: y(ms) }),
    labelled && svg("text", { class: "level", x: left - 8, y: y(ms) + 4 }, roundDuration(ms)),
  ];
  const axis = [
    svg("text", { class: "caption", x: left + 6, y: GAPS_TOP - 8 }, right - left > 320 ? "Gap before each chunk, as sent (square-root scale)" : "Gaps (square-root scale)"),
    level(0, "grid", true), level(top, "grid", true),
    level(threshold, "threshold", y(threshold) - GAPS_TOP > 12 && BASE - y(threshold) > 12),
  ];
  const bars = [...new Set(measured.map((each) => each.cause))].map((cause) =>
    svg("path", {
      class: cause ? `gaps long ${cause}` : "gaps smooth",
      d: measured.filter((each) => each.cause === cause).map((each) => `M${x(each.sent)} ${BASE}V${y(each.gap).toFixed(1)}`).join(""),
    }),
  );
  return [axis, bars];
}
