// The views of one thing that has an id: a request, or an agent's run.

import { UNFILTERED, address, linkTo } from "./address.js";
import { ApiError, apiUrl, ask } from "./api.js";
import { card, h, heading, link, traceLink, update } from "./dom.js";
import { badges, count, number } from "./format.js";
import { requestTable, tracesMeant } from "./lists.js";
import { RequestPanels, advice } from "./request.js";
import { runPanels } from "./run.js";

const MOST_MATCHES = 50;
const MOST_RUNS = 5;
const VICTIMS_PER_PAGE = 5;
const FROZEN = "A worker is frozen and cannot answer. This request may be running on that worker";
const GONE = "This running request cannot be found. Its worker may be too busy to answer, or may have stopped";

function frame(id, path, back, state, body) {
  document.title = `${id} · tokengap`;
  const crumbs = h("nav.crumbs", null, h("a", { href: back }, "← Overview"), h("code.id", null, id), state, h("a.raw", { href: apiUrl(path) }, "JSON"));
  return h("div.stack", null, crumbs, body);
}

/** Give the route's answer. If it finds nothing, `places` says where else to look. */
async function find(path, query) {
  try {
    return await ask(path, query);
  } catch (error) {
    if (error.status === 404 && error.body?.advice) return { places: error.body.advice, frozen: error.body.frozen };
    throw error;
  }
}

function missing(what, { places, frozen }) {
  const headline = frozen ? `This ${what} may be on a frozen worker` : `This ${what} was not found here`;
  return card(`story.${frozen ? "bad" : "idle"}.missing`, h("h1", null, headline), advice("Where it may be", places));
}

/** People also paste request ids, trace ids and parts of ids into an address. */
async function search(id) {
  const { live, recent, matched } = await ask("streams", { q: id.slice(0, 128), limit: MOST_MATCHES, live_limit: MOST_MATCHES });
  return { matches: [...live, ...recent], unlisted: matched - recent.length };
}

function runLinks(id, matches) {
  const line = (trace) => h("p.whole-run", null, link(traceLink(trace), "onward", "See this trace as one run"), " ", h("code", null, trace));
  return tracesMeant(id, matches).slice(0, MOST_RUNS).map(line);
}

/** Show the requests that have the id as part of one of theirs, or else where to look. */
function instead(what, id, found) {
  if (!found.matches.length) return missing(what, found);
  return card("requests",
    heading("Requests with this in one of their ids"),
    runLinks(id, found.matches),
    requestTable(found.matches),
    found.unlisted > 0 && h("p.more", null, link(address({ ...UNFILTERED, q: id }), "onward", `and ${number(found.unlisted)} more`)),
  );
}

/** List the requests that stalled behind this one, a page at a time. */
function victimsFeed(id) {
  const blocked_by = id.toLowerCase().slice(0, 128);
  let offset = 0, matched = 0;
  const load = async () => ({ asked: offset, ...(await ask("streams", { blocked_by, offset, limit: VICTIMS_PER_PAGE, live_limit: 0 })) });

  function draw(lists) {
    if (lists.asked !== offset) return;
    matched = lists.matched;
    const button = (by, text) => h("button", { type: "button", value: by, "aria-disabled": !hasPage(offset + by) }, text);
    update(element, matched > 0 && card("requests.victims",
      heading(`${count(matched, "request")} stalled behind this one`, link(linkTo({ blocked_by }), "onward", "List them on the overview")),
      requestTable(lists.recent),
      (offset > 0 || matched > VICTIMS_PER_PAGE) && h("p.more", null,
        button(-VICTIMS_PER_PAGE, "Previous"),
        h("span.note", null, `${number(offset + 1)} to ${number(offset + lists.recent.length)} of ${number(matched)}`),
        button(VICTIMS_PER_PAGE, "Next"),
      ),
    ));
  }

  function turnPage({ target }) {
    const wanted = offset + Number(target.closest("button")?.value);
    if (!hasPage(wanted)) return;
    offset = wanted;
    load().then(draw, () => {}); // The next refresh reports a failure.
  }

  const hasPage = (start) => start >= 0 && (start < matched || start < offset);
  const element = h("div.stack", { onclick: turnPage });
  return { element, load, draw };
}

export function streamView(id, back) {
  const path = `streams/${encodeURIComponent(id)}`;
  const state = h("span.verdict"), others = h("div.stack"), victims = victimsFeed(id), panels = new RequestPanels(victims.element);
  const body = h("div.stack", null, others, panels.element);
  let last = null;

  async function load() {
    const found = await find(path, { explain: true });
    if (!found.places) return found;
    if (last?.live) throw new ApiError(found.frozen ? FROZEN : GONE);
    return last ?? { ...found, ...(await search(id)) };
  }

  function draw(found) {
    if (found.places) {
      update(others, instead("request", id, found));
    } else if (JSON.stringify(found) !== JSON.stringify(last)) {
      update(others);
      update(state, badges((last = found)));
      panels.show(found, linkTo);
    }
  }

  // The victims' card is inside the body. Its feed comes last, so that it decides whether that card is marked stale.
  return { element: frame(id, path, back, state, body), feeds: [{ element: body, load, draw }, victims] };
}

export function traceView(id, back) {
  const path = `traces/${encodeURIComponent(id)}`, body = h("div.stack");
  const load = () => find(path).then(async (run) => (run.places ? { ...run, ...(await search(id)) } : run));
  const draw = (run) => update(body, run.places ? instead("trace", id, run) : runPanels(run));
  return { element: frame(id, path, back, null, body), feeds: [{ element: body, load, draw }] };
}
