// The front view: are callers well served, and if not, who is to blame, why, and what to do.

import { WINDOWS, chosen, linkTo } from "./address.js";
import { ask } from "./api.js";
import { menu, segments } from "./controls.js";
import { h, update } from "./dom.js";
import { room } from "./engines.js";
import { findings, paths } from "./findings.js";
import { OTHER, span } from "./format.js";
import { goodput } from "./goodput.js";
import { silentList } from "./lists.js";
import { budgetTiles, modelTable, stallTime, tagTable, ttftParts } from "./panels.js";
import { Requests } from "./requests.js";

const LIVE_ROWS = 100;

export class Overview {
  #models = menu("model", "Model", "All models");
  #windows = segments("window", "Window", WINDOWS);
  #title = h("h1");
  #summary = h("div.summary");
  #requests = new Requests();
  #clockSkew = 0; // of the proxy's clock against this browser's, in seconds
  #onInstance;
  element = h("div.overview", null,
    h("div.toolbar", null, this.#title, h("div.controls", null, this.#models.element, this.#windows.element)),
    this.#summary, this.#requests.element,
  );
  feeds = [
    { element: this.#summary, load: () => this.#loadSummary(), draw: (loaded) => this.#drawSummary(...loaded) },
    { element: this.#requests.element, load: () => this.#requests.load(), draw: (lists, asked) => this.#requests.draw(lists, Date.now() / 1000 + this.#clockSkew, asked) },
  ];

  constructor(onInstance) {
    this.#onInstance = onInstance;
  }

  /** The controls follow the address at once, whether or not the proxy answers. */
  enter() {
    const choice = chosen();
    this.element.classList.toggle("searching", Boolean(choice.q));
    this.#models.show(choice);
    this.#windows.show(choice);
    this.#requests.drawControls();
    update(this.#title, choice.q ? ["Requests matching ", h("code", null, choice.q)] : `Last ${WINDOWS[choice.window]}`);
  }

  #loadSummary() {
    const { window, model } = chosen();
    return Promise.all([ask("summary", { window, model }), ask("streams", { model, state: "live", live_limit: LIVE_ROWS })]);
  }

  #drawSummary(summary, { live, models: inMemory = [] }) {
    const choice = chosen(), { instance, tags } = summary;
    const failing = ({ goodput }) => goodput.met === false, harmed = ({ goodput }) => goodput.callers - goodput.good;
    const models = summary.models.flatMap((each) => each.pooled ?? [each]).sort((a, b) => failing(b) - failing(a) || harmed(b) - harmed(a));
    document.title = summary.findings[0].level === "bad" ? "(!) tokengap" : "tokengap";
    this.#clockSkew = summary.unix_time - Date.now() / 1000;
    this.#onInstance(instance);
    this.#models.show(choice, [...models.map((each) => each.model).filter((name) => name !== OTHER), ...inMemory]);
    this.#requests.drawControls(tags.map(({ tag, value }) => `${tag}=${value}`));
    const young = summary.covered_seconds < summary.window_seconds && h("span.note", null, `started ${span(instance.uptime_seconds)} ago`);
    if (!choice.q) update(this.#title, `Last ${WINDOWS[choice.window]}`, young);
    update(this.#summary,
      h("div.pair", { "data-key": "answer" }, goodput(summary, linkTo), findings(summary.findings, linkTo)),
      paths(summary),
      models.length > 1 && modelTable(models, linkTo),
      budgetTiles(summary),
      room(summary.engines),
      h("div.pair", { "data-key": "stalls" }, stallTime(summary, linkTo), silentList(summary, live, linkTo({ state: "live" }))),
      h("div.pair.even", { "data-key": "parts" }, ttftParts(summary), tagTable(tags, linkTo)),
    );
  }
}
