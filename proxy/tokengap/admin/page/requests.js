// The overview's list of requests, with its filters.

import { FILTERS, LISTS, UNFILTERED, address, chosen } from "./address.js";
import { ask } from "./api.js";
import { menu, segments } from "./controls.js";
import { h, link, prose, traceLink, update } from "./dom.js";
import { RESULTS, VERDICTS, count, number, sum, words } from "./format.js";
import { requestTable, tracesMeant } from "./lists.js";

const FIRST_ROWS = 25;
const LATER_ROWS = 100;
const OUTCOMES = ["ok", "failed", "client_abort", "client_timeout"];
const NOTHING = {
  recent: "No request ended in this window.",
  harm: "No request that ended in this window was harmed.",
  worst: "No stream that ended in this window stalled.",
  ttft: "No stream ended in this window.",
  day: "No stream in memory stalled.",
  running: "Nothing is running.",
};

const pageRows = ({ offset, list }) => (offset || list === "running" ? LATER_ROWS : FIRST_ROWS);

function query(choice) {
  const { q, model, list, window, offset } = choice;
  const running = isRunning(choice);
  return {
    ...Object.fromEntries(FILTERS.map((name) => [name, choice[name]])),
    q, model, offset,
    state: running ? "live" : "",
    result: choice.result || (list === "harm" && !q ? "harmed" : ""),
    window: q || running || list === "day" || choice.since || choice.until ? "" : window,
    rank: list === "ttft" || list === "harm" ? list : "gap",
    limit: running ? 1 : pageRows(choice),
    live_limit: running || q || (!offset && choice.result === "harmed") ? LATER_ROWS : 0,
  };
}

const isRunning = (choice) => choice.list === "running" && !choice.q;
const isRecent = (choice) => choice.list === "recent" || Boolean(choice.q);

function onward(choice, listable, ended) {
  const passed = Number(choice.offset) + ended.length;
  return h("p.more", null,
    choice.offset !== "" && h("a", { href: address({}), "data-key": "first" }, "← From the top"),
    listable > passed && link(address({ offset: String(passed) }), "onward", `and ${number(listable - passed)} more`),
  );
}

/** The total is that of the figure or the finding which led here. */
function total(choice, { live }, listable, ended, missing) {
  const all = live.length + listable + sum(missing.map((each) => each.requests)), shown = live.length + ended.length;
  const first = Number(choice.offset) + 1;
  const part = shown === all ? "" : first > 1 ? ` These are numbers ${number(first)} to ${number(first + shown - 1)}.` : ` ${number(shown)} ${shown === 1 ? "is" : "are"} shown.`;
  return shown > 0 && h("p.total.note", { "data-key": "total" }, `${count(all, "request")} in all.${part}`);
}

function nothing(choice, { log_searched_in_part: inPart }) {
  const filtered = FILTERS.some((name) => choice[name]) || choice.model;
  if (!filtered && !choice.q) return h("div.empty", null, h("p", null, NOTHING[choice.list]));
  const among = choice.model ? [" among those for ", h("bdi", null, choice.model)] : "";
  const older = inPart ? " Its log is too large to search here: run `tokengap show ID --log FILE`." : "";
  return h("div.empty", null,
    filtered
      ? h("p", null, "No request matches", among, ".", choice.q && " Clear the filters to search all requests.")
      : h("p", null, prose(`No request that this proxy knows matches. It may be older, or have gone through another replica.${older}`)),
    filtered ? link(address({ ...UNFILTERED, model: "", q: choice.q }), "", "Clear filters") : link(address({ q: "" }), "", "Clear the search"),
  );
}

export class Requests {
  #lists = segments("list", "List", LISTS);
  #menus = {
    result: menu("result", "Result", "Any result", ["harmed", ...RESULTS], words),
    verdict: menu("verdict", "Verdict", "Any verdict", VERDICTS, words),
    outcome: menu("outcome", "Outcome", "Any outcome", OUTCOMES, words),
    tag: menu("tag", "Tag", "Any tag"),
  };
  #chips = h("span.chips");
  #held = h("span.note");
  #rows = h("div");
  #revealing = false;
  #kept = false;
  #offset;
  /** The list is far down the page, so this stands at the top while it is filtered. */
  banner = h("p.filtered", { onclick: ({ target }) => target.matches("button") && this.reveal(true) });
  element = h("section.card.requests", { tabindex: -1, "aria-label": "Requests" },
    h("header", null, this.#lists.element, this.#chips, this.#held, h("div.controls", null, Object.values(this.#menus).map((each) => each.element))),
    this.#rows,
  );

  load() {
    return ask("streams", query(chosen()));
  }

  drawControls(tags = []) {
    const choice = chosen();
    this.#lists.show(choice);
    for (const [name, each] of Object.entries(this.#menus)) each.show(choice, name === "tag" ? tags : []);
    const chip = (name) => h("a.tag", { href: address({ [name]: "" }), title: "Remove this filter" }, `${words(name)}: ${choice[name]} ×`);
    update(this.#chips, FILTERS.filter((name) => choice[name] && !this.#menus[name]).map(chip));
    const filters = FILTERS.filter((name) => choice[name]);
    update(this.banner, filters.length > 0 && !choice.q && [
      "The list of requests is filtered:", filters.map(chip), h("button.link.onward", { type: "button" }, "Go to the list"),
    ]);
  }

  draw(lists, unixTime, asked) {
    // Rows stay still under the pointer or the focus, so that the one that was aimed at is the one that opens.
    const aimedAt = matchMedia("(hover: hover)").matches ? "tbody:hover, tbody :focus-visible" : "tbody :focus-visible";
    const held = this.#kept || (!asked && this.#rows.querySelector(aimedAt));
    this.#kept = false;
    this.#held.textContent = held ? "paused while you are in it" : "";
    if (held) return;
    const choice = chosen();
    const ended = isRecent(choice) ? lists.recent : isRunning(choice) ? [] : lists.worst;
    const listable = isRecent(choice) ? lists.matched : isRunning(choice) ? 0 : lists.ranked;
    // A ranking leaves most requests out anyway.
    const ranked = ["worst", "ttft", "day"].includes(choice.list) && !FILTERS.some((name) => choice[name]);
    const missing = (!ranked && lists.missing) || [], records = [...lists.live, ...ended];
    const [trace] = tracesMeant(choice.q, records);
    update(this.#rows,
      trace && h("p.whole-run", { "data-key": "run" }, link(traceLink(trace), "onward", "See this trace as one run")),
      total(choice, lists, listable, ended, missing),
      missing.map(({ why, text }) => h("p.more.note", { "data-key": why }, prose(text))),
      records.length ? requestTable(records, unixTime) : !missing.length && nothing(choice, lists),
      onward(choice, listable, ended),
    );
    const moved = this.#offset !== undefined && this.#offset !== choice.offset && choice.offset !== "";
    if (this.#revealing || moved) this.reveal(true);
    this.#offset = choice.offset;
  }

  /** Bring the list into sight and give it the focus: now, or when it has next been drawn. */
  reveal(now) {
    this.#revealing = !now;
    if (!now) return;
    this.element.scrollIntoView();
    this.element.focus({ preventScroll: true });
  }

  /** The user has come back from one of the rows, so they stay as they are for one update. */
  keepRows() {
    this.#kept = true;
  }
}
