// The front view. What the user has chosen lives in the address, so that a view can be shared.

import { ask } from "./api.js";
import { fill, h, inUse } from "./dom.js";
import { VERDICTS, span, words } from "./format.js";
import { requestTable, silentList } from "./lists.js";
import { budgetTiles, findings, modelTable, stallTime } from "./panels.js";

const PAGE_ROWS = 25;
const MOST_ROWS = 1000;
const LIVE_ROWS = 30;
const FILTERS = ["q", "model", "verdict", "outcome"];
const DEFAULTS = { window: "5m", list: "recent", q: "", model: "", verdict: "", outcome: "" };
const OPTIONS = {
  window: { "1m": "1 min", "5m": "5 min", "15m": "15 min" },
  list: { recent: "Recent", worst: "Worst", ttft: "Slow starts", day: "Worst, 24 h" },
  verdict: { "": "Any verdict", ...Object.fromEntries(VERDICTS.map((name) => [name, words(name)])) },
  outcome: { "": "Any outcome", ok: "ok", failed: "failed", client_abort: "client abort", client_timeout: "client timeout" },
};

export function chosen() {
  const query = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  const allowed = (name, value) => value !== null && (!OPTIONS[name] || Object.hasOwn(OPTIONS[name], value));
  return Object.fromEntries(
    Object.entries(DEFAULTS).map(([name, usual]) => [name, allowed(name, query.get(name)) ? query.get(name) : usual]),
  );
}

export function choose(changes) {
  const unusual = Object.entries({ ...chosen(), ...changes }).filter(([name, value]) => value !== DEFAULTS[name]);
  location.replace(unusual.length ? `#/?${new URLSearchParams(unusual)}` : "#/");
}

function buttons(name, label) {
  const button = ([value, text]) => h("button", { type: "button", value, onclick: () => choose({ [name]: value }) }, text);
  return h("div.segments", { role: "group", "aria-label": label }, Object.entries(OPTIONS[name]).map(button));
}

const option = ([value, text]) => h("option", { value }, text);

function menu(name, label) {
  const onchange = (event) => choose({ [name]: event.target.value });
  return h("select", { "aria-label": label, onchange }, Object.entries(OPTIONS[name] ?? {}).map(option));
}

export class Overview {
  address = "#/";
  #rows = PAGE_ROWS;
  #controls = {
    window: buttons("window", "Window"),
    list: buttons("list", "List"),
    model: menu("model", "Model"),
    verdict: menu("verdict", "Verdict"),
    outcome: menu("outcome", "Outcome"),
  };
  #title = h("h1");
  #findings = h("section.findings");
  #tiles = h("section.tiles", { "aria-label": "Budgets" });
  #stalls = h("section.card.stall-time");
  #silent = h("section.card.silent");
  #models = h("section.card.models");
  #list = h("div");
  #listNote = h("span.note");

  constructor() {
    const { window, list, model, verdict, outcome } = this.#controls;
    this.element = h("div.overview", { hidden: "" },
      h("div.toolbar", null, this.#title, h("div.controls", null, model, window)),
      h("div.summary", null, this.#findings, this.#tiles, h("div.pair", null, this.#stalls, this.#silent), this.#models),
      h("section.card.requests", null,
        h("header", null, list, this.#listNote, h("div.controls", null, verdict, outcome)),
        this.#list,
      ),
    );
  }

  summaryQuery() {
    const { window, model } = chosen();
    return { window, model };
  }

  async load() {
    const { q, model, verdict, outcome, list, window } = chosen();
    const windowed = !q && (list === "worst" || list === "ttft");
    const query = { q, model, limit: this.#rows, within: windowed ? window : "", rank: list === "ttft" ? "ttft" : "gap" };
    const live_limit = LIVE_ROWS;
    if (q || !(verdict || outcome)) return ask("streams", { ...query, verdict, outcome, live_limit });
    // The list's own filters are not meant for the streams that are silent now.
    const [ended, { live }] = await Promise.all([
      ask("streams", { ...query, verdict, outcome, live_limit: 0 }),
      ask("streams", { model, limit: 1, live_limit }),
    ]);
    return { ...ended, live };
  }

  draw(summary, streams, asked) {
    const choice = chosen();
    const redraw = (element, make) => (asked || !inUse(element)) && fill(element, make());
    const alarming = summary.findings[0].level === "bad";
    document.title = alarming ? "(!) tokengap" : "tokengap";
    this.element.hidden = false;
    this.element.classList.toggle("searching", Boolean(choice.q));
    this.#drawControls(choice, summary);
    const young = summary.covered_seconds < summary.window_seconds;
    fill(this.#title,
      choice.q ? ["Requests matching ", h("code", null, choice.q)] : `Last ${span(summary.window_seconds)}`,
      !choice.q && young && h("span.note", null, `started ${span(summary.instance.uptime_seconds)} ago`),
    );
    redraw(this.#findings, () => findings(summary));
    redraw(this.#tiles, () => budgetTiles(summary));
    redraw(this.#stalls, () => stallTime(summary, (verdict) => this.#listWorst(verdict)));
    redraw(this.#models, () => modelTable(summary, (model) => choose({ model })));
    // Rows stay still under the pointer, so that a click opens the one that was aimed at.
    const pointed = (element) => !asked && matchMedia("(hover: hover)").matches && element.querySelector("tbody:hover, ul:hover");
    if (!pointed(this.#silent)) redraw(this.#silent, () => silentList(summary, streams.live));
    const held = pointed(this.#list);
    this.#listNote.textContent = held ? "held while you point" : "";
    if (!held) redraw(this.#list, () => this.#requests(choice, summary, streams));
  }

  #listWorst(verdict) {
    choose({ verdict, list: "worst" });
    this.#list.parentElement.scrollIntoView({ block: "center" });
  }

  #drawControls(choice, summary) {
    // "other" is a label of the metrics, which no request carries.
    const names = new Set([...summary.models.map((each) => each.model).filter((name) => name !== "other"), choice.model]);
    const models = [["", "All models"], ...[...names].filter(Boolean).map((name) => [name, name])];
    const menu = this.#controls.model;
    if (JSON.stringify([...menu.options].map((each) => each.value)) !== JSON.stringify(models.map(([value]) => value))) {
      fill(menu, models.map(option));
    }
    for (const [name, control] of Object.entries(this.#controls)) {
      if (control.tagName === "SELECT") control.value = choice[name];
      else for (const button of control.children) button.setAttribute("aria-pressed", button.value === choice[name]);
    }
  }

  #requests(choice, summary, streams) {
    const ended = choice.list === "recent" || choice.q ? streams.recent : streams.worst;
    const records = choice.q ? [...streams.live, ...ended] : ended;
    if (records.length) {
      const onclick = () => {
        this.#rows = Math.min(MOST_ROWS, this.#rows * 4);
        dispatchEvent(new Event("hashchange"));
      };
      const more = ended.length >= this.#rows && this.#rows < MOST_ROWS;
      return [requestTable(records, summary.unix_time), more && h("button.more", { type: "button", onclick }, "Show more")];
    }
    if (FILTERS.some((name) => choice[name])) {
      const onclick = () => {
        document.getElementById("search").value = "";
        choose(Object.fromEntries(FILTERS.map((name) => [name, ""])));
      };
      return h("div.empty", null,
        h("p", null, "No request in this proxy's memory matches."),
        Boolean(choice.q) && h("p", null, "It may be older, or have gone through another replica."),
        h("button", { type: "button", onclick }, "Clear filters"),
      );
    }
    const window = span(summary.window_seconds);
    const nothing = {
      recent: "No request has ended yet.",
      worst: `No stream that ended in the last ${window} stalled.`,
      ttft: `No stream ended in the last ${window}.`,
      day: "No stream in memory stalled.",
    };
    return h("div.empty", null, h("p", null, nothing[choice.list]));
  }
}
