// A stream's chunks on one time axis: three lanes of moments, and under them the gap before each chunk.

import { fill, h, svg } from "./dom.js";
import { badge, count, duration, number } from "./format.js";
import { BASE, HEIGHT, TOP, band, bandsOf, chunksOf, gaps, journey, journeys, lanes, ticks, timeAxis, unknown, unknownsOf } from "./marks.js";

const LEAST_SPAN_MS = 1;
const LEAST_DRAG = 6;
const LEFT = 66; // where the time axis begins
const HINT = "Drag to zoom. ← → step through chunks, ↑ ↓ through stalls, and Esc shows all.";
const KEY_NAMES = { idle: "stall, cause not listed", hanging: "silent now" };

let plots = 0; // a document may have several, and each needs a clip path of its own

/** The key names only the colours that are drawn. */
function key(bands) {
  const kinds = new Set(bands.filter((each) => each.kind !== "wait").map((each) => each.kind));
  return [...kinds].map((kind) => badge(kind, KEY_NAMES[kind]));
}

function notes(record, chunks, bands, unknowns) {
  const last = chunks.at(-1).chunk, undrawn = record.stall_count - bands.filter((each) => each.stall).length;
  return [
    undrawn > 0 && `Of ${count(record.stall_count, "stall")}, the ${number(undrawn)} shortest are left out.`,
    record.basis === "server_clock" ? "Produced times come from the server's clock." : "Produced times are estimated from how the chunks arrived.",
    "A slanting line is a chunk that waited: above “arrived” in a buffer, and below it for this proxy or the client.",
    unknowns.length > 0 && "A dashed box says nothing about the model or a buffer: the times in it are not known.",
    chunks.length < last && `Only ${number(chunks.length)} of ${count(last, "chunk")} are drawn, so denser marks do not mean a faster stream.`,
    record.choices > 1 && `The lanes show one of ${record.choices} choices.`,
    bands.some((each) => each.aside) && "A bar under the lanes is a stall of another choice.",
    record.live && "The last two seconds may not be drawn yet.",
  ].filter(Boolean).join(" ");
}

export class Plot {
  #canvas = h("div.canvas", { tabindex: 0, role: "group", "aria-label": `Chunk times. ${HINT}` });
  #readout = h("p.readout", { "aria-live": "polite" });
  #legend = h("span.legend");
  #note = h("p.note");
  #reset = h("button", { type: "button", hidden: "", onclick: () => this.#leave() }, "Show all");
  #cursor = svg("path", { class: "cursor" });
  #brush = svg("rect", { class: "brush", y: TOP, height: BASE - TOP, width: 0 });
  #clip = `plot-${++plots}`;
  #record; #scale;
  #chunks = [];
  #bands = [];
  #unknowns = [];
  #zoom = null;
  #dragFrom = null;
  #chunk = -1;
  #at = null; // the time of the cursor, from which ↑ and ↓ go on

  constructor() {
    const canvas = this.#canvas;
    this.element = h("section.card.plot", { hidden: "" },
      h("header", null, h("h2", null, "Each chunk's times"), this.#legend, this.#reset),
      canvas, this.#readout, this.#note,
    );
    // The labels left of the axis count as its start.
    const pointer = (event) => Math.max(LEFT, Math.min(this.#scale?.right ?? LEFT, event.clientX - canvas.getBoundingClientRect().left));
    canvas.addEventListener("pointerdown", (event) => {
      if (event.button) return;
      this.#dragFrom = pointer(event);
      canvas.setPointerCapture(event.pointerId);
      this.#move(pointer(event));
    });
    canvas.addEventListener("pointermove", (event) => this.#move(pointer(event)));
    canvas.addEventListener("pointerup", (event) => this.#drop(pointer(event)));
    canvas.addEventListener("pointercancel", () => this.#drop(this.#dragFrom));
    canvas.addEventListener("dblclick", () => this.#leave());
    this.element.addEventListener("keydown", (event) => this.#press(event));
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  show(record) {
    this.element.hidden = !record.timeline?.chunk.length;
    if (this.element.hidden) return;
    this.#record = record;
    this.#chunks = chunksOf(record);
    this.#bands = bandsOf(record, this.#chunks);
    this.#unknowns = unknownsOf(record);
    fill(this.#legend, key(this.#bands));
    fill(this.#note, notes(record, this.#chunks, this.#bands, this.#unknowns));
    this.#draw();
  }

  /** Zoom to one of the record's stalls, and take the keyboard. */
  showStall(index) {
    const stall = this.#record?.stalls?.[index];
    if (stall) this.#showBand({ from: stall.at_ms, length: stall.gap_ms });
  }

  #showBand({ from, length }) {
    this.#at = from + length / 2;
    this.#chunk = this.#chunkAt(this.#at);
    this.#zoomTo([from - length / 4, from + length * 1.25]);
    this.#canvas.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "nearest" });
  }

  #press(event) {
    const action = {
      ArrowLeft: () => this.#step(-1),
      ArrowRight: () => this.#step(1),
      ArrowUp: () => this.#nextStall(-1),
      ArrowDown: () => this.#nextStall(1),
      Escape: () => this.#leave(),
    }[event.key];
    if (!action || event.altKey || event.metaKey) return; // with those, the arrows are the browser's Back and Forward
    event.preventDefault();
    action();
  }

  /** Go to the nearest drawn stall after the cursor or, with -1, before it. */
  #nextStall(direction) {
    const distance = ({ from, length }) => direction * (from + length / 2 - (this.#at ?? (direction > 0 ? 0 : this.#record.duration_ms)));
    const [nearest] = this.#bands.filter((each) => each.stall && distance(each) > 0).sort((a, b) => distance(a) - distance(b));
    if (nearest) this.#showBand(nearest);
  }

  #moveCursor(index) {
    this.#at = this.#chunks[index].sent;
    this.#point(index);
  }

  #step(by) {
    this.#moveCursor(Math.max(0, Math.min(this.#chunks.length - 1, this.#chunk + by)));
    const { from, to } = this.#scale, { sent } = this.#chunks[this.#chunk], half = (to - from) / 2;
    if (sent < from || sent > to) this.#zoomTo([sent - half, sent + half]);
  }

  #leave() {
    this.#chunk = -1;
    this.#at = null;
    this.#zoomTo(null);
    this.#canvas.focus({ preventScroll: true });
  }

  #zoomTo(range) {
    this.#zoom = range && [Math.max(0, range[0]), Math.max(range[1], Math.max(0, range[0]) + LEAST_SPAN_MS)];
    this.#reset.hidden = !range;
    this.#draw();
  }

  /** Find the first chunk that was sent at this time or later. */
  #chunkAt(ms) {
    const next = this.#chunks.findIndex((each) => each.sent >= ms);
    return next < 0 ? this.#chunks.length - 1 : next;
  }

  #move(at) {
    if (!this.#scale) return;
    if (this.#dragFrom !== null) {
      this.#brush.setAttribute("x", Math.min(at, this.#dragFrom));
      this.#brush.setAttribute("width", Math.abs(at - this.#dragFrom));
    }
    this.#moveCursor(this.#chunkAt(this.#scale.time(at)));
  }

  #drop(at) {
    const from = this.#dragFrom;
    this.#dragFrom = null;
    this.#brush.setAttribute("width", 0);
    if (from !== null && Math.abs(at - from) >= LEAST_DRAG) this.#zoomTo([Math.min(at, from), Math.max(at, from)].map(this.#scale.time));
  }

  #point(index) {
    const each = this.#chunks[(this.#chunk = index)];
    this.#cursor.setAttribute("d", each ? journey(each, this.#scale, true) : "");
    if (!each) return fill(this.#readout, h("span.note", null, HINT));
    const item = (name, value) => h("span", null, h("span.note", null, `${name} `), value);
    const moment = (ms) => `${(ms / 1000).toFixed(3)} s`;
    return fill(this.#readout,
      h("strong", null, `Chunk ${number(each.chunk)}`),
      each.unread
        ? [item("produced and arrived", "not known"), item("sent at", moment(each.sent))]
        : [item("produced at", moment(each.produced)), item("arrived", `+${duration(each.arrived - each.produced)}`), item("sent", `+${duration(each.sent - each.arrived)}`)],
      each.gap != null && item(each.steps > 1 ? "mean gap" : "gap before it", duration(each.gap)),
      each.cause && badge(each.cause, KEY_NAMES[each.cause]),
    );
  }

  #draw() {
    const width = this.#canvas.clientWidth, record = this.#record;
    if (!record || !width) return;
    const left = LEFT, right = width - 6;
    const [from, to] = this.#zoom ?? [0, Math.max(record.duration_ms, LEAST_SPAN_MS) * 1.01];
    const scale = (this.#scale = {
      left, right, from, to,
      x: (ms) => +(left + ((ms - from) / (to - from)) * (right - left)).toFixed(2),
      time: (at) => from + ((at - left) / (right - left)) * (to - from),
    });
    const visible = this.#chunks.filter((each) => each.sent >= from && Math.min(each.produced, each.before ?? Infinity) <= to);
    const { axis, bars } = gaps(visible, scale, record.stall_threshold_ms);
    fill(this.#canvas,
      svg("svg", { width, height: HEIGHT, "aria-hidden": true },
        svg("clipPath", { id: this.#clip }, svg("rect", { x: left, width: right - left, height: HEIGHT })),
        timeAxis(scale), lanes(scale), axis,
        svg("g", { "clip-path": `url(#${this.#clip})`, class: visible.length > (right - left) / 3 ? "dense" : "" },
          this.#bands.map((each) => band(each, scale)),
          this.#unknowns.map((each) => unknown(each, scale)),
          journeys(visible, scale),
          ticks(visible, scale), bars, this.#cursor, this.#brush,
        ),
      ),
    );
    this.#point(this.#chunk);
  }
}
