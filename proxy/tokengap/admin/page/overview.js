// The front view: are requests served well, and if not, who is to blame, why, and what to do.

import { WINDOWS, chosen, linkTo, narrowed } from "./address.js";
import { ask } from "./api.js";
import { menu, segments } from "./controls.js";
import { h, update } from "./dom.js";
import { room, roomInShort } from "./engines.js";
import { findings, paths } from "./findings.js";
import { OTHER, span } from "./format.js";
import { goodput } from "./goodput.js";
import { silentList } from "./lists.js";
import { budgetTiles, modelTable, stallTime, tagTable, ttftParts } from "./panels.js";
import { badPeriods } from "./periods.js";
import { Requests } from "./requests.js";

const LIVE_ROWS = 100;
const FIRST_FINDINGS = 3; // so that the room left stays on the first screen

export class Overview {
  #models = menu("model", "Model", "All models");
  #windows = segments("window", "Window", WINDOWS);
  #title = h("h1");
  #summary = h("div.summary");
  #requests = new Requests();
  #clockSkew = 0; // of the proxy's clock against this browser's, in seconds
  #onInstance;
  #hash;
  #left;
  title = "tokengap";
  element = h("div.overview", null,
    h("div.toolbar", null, this.#title, h("div.controls", null, this.#models.element, this.#windows.element)),
    this.#requests.banner, this.#summary, this.#requests.element,
  );
  feeds = [
    { element: this.#summary, load: () => this.#loadSummary(), draw: (loaded) => this.#drawSummary(...loaded) },
    { element: this.#requests.element, load: () => this.#requests.load(), draw: (lists, asked) => this.#requests.draw(lists, Date.now() / 1000 + this.#clockSkew, asked) },
  ];

  constructor(onInstance) {
    this.#onInstance = onInstance;
    // A link to a list leads there, also when the address has that list already.
    this.#summary.addEventListener("click", ({ target }) => {
      const href = target.closest("a")?.getAttribute("href");
      if (href?.startsWith("#/?") && narrowed(chosen(href))) this.#requests.reveal(href === location.hash);
    });
  }

  /** Back leads to the same place in the page and in the list. */
  leave() {
    this.#left = { hash: this.#hash, top: scrollY, focused: this.element.contains(document.activeElement) && document.activeElement };
  }

  comeBack() {
    if (this.#left?.hash !== location.hash) return scrollTo(0, 0);
    scrollTo(0, this.#left.top);
    if (this.#left.focused) this.#left.focused.focus({ preventScroll: true });
    this.#requests.keepRows();
  }

  /** The controls follow the address at once, whether or not the proxy answers. */
  enter() {
    const choice = chosen();
    this.#hash = location.hash;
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
    this.title = summary.findings[0].level === "bad" ? "(!) tokengap" : "tokengap";
    this.#clockSkew = summary.unix_time - Date.now() / 1000;
    this.#onInstance(instance);
    this.#models.show(choice, [...models.map((each) => each.model).filter((name) => name !== OTHER), ...inMemory]);
    this.#requests.drawControls(tags.map(({ tag, value }) => `${tag}=${value}`));
    const young = summary.covered_seconds < summary.window_seconds && h("span.note", { title: summary.reach.text }, `this proxy can see back ${span(summary.reach.seconds)}`);
    if (!choice.q) update(this.#title, `Last ${WINDOWS[choice.window]}`, young);
    update(this.#summary,
      h("div.pair", { "data-key": "answer" },
        goodput(summary, linkTo),
        h("div.why", null, findings(summary.findings, linkTo, FIRST_FINDINGS), roomInShort(summary.engines)),
      ),
      paths(summary),
      badPeriods(summary),
      models.length > 1 && modelTable(models, linkTo),
      budgetTiles(summary),
      room(summary.engines),
      h("div.pair", { "data-key": "stalls" }, stallTime(summary, linkTo), silentList(summary, live, linkTo({ state: "live" }))),
      h("div.pair.even", { "data-key": "parts" }, ttftParts(summary), tagTable(tags, linkTo)),
    );
  }
}
