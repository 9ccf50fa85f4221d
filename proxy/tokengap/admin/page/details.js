// The views of one thing that has an id: a request, or an agent's run.

import { linkTo } from "./address.js";
import { ApiError, apiUrl, ask } from "./api.js";
import { card, h, heading, link, traceLink, update } from "./dom.js";
import { badges, count } from "./format.js";
import { requestTable } from "./lists.js";
import { RequestPanels, advice } from "./request.js";
import { runPanels } from "./run.js";

const MOST_MATCHES = 50;

function frame(id, path, back, state, body) {
  document.title = `${id} · tokengap`;
  const crumbs = h("nav.crumbs", null, h("a", { href: back }, "← Overview"), h("code.id", null, id), state, h("a.raw", { href: apiUrl(path) }, "JSON"));
  return h("div.stack", null, crumbs, body);
}

/** What a route answers, or `{places}` where the thing may be if it is not in memory. */
async function find(path, query) {
  try {
    return await ask(path, query);
  } catch (error) {
    if (error.status === 404 && error.body?.advice) return { places: error.body.advice };
    throw error;
  }
}

const missing = (what, places) => card("story.idle.missing", h("h1", null, `This ${what} is not in memory here`), advice("Where it may be", places));

export function streamView(id, back) {
  const path = `streams/${encodeURIComponent(id)}`;
  const state = h("span.verdict"), instead = h("div.stack"), victims = h("div.stack"), panels = new RequestPanels();
  const own = h("div.stack", null, instead, panels.element);
  const element = frame(id, path, back, state, [victims, own]);
  let last = null;

  async function load() {
    const found = await find(path, { explain: true });
    if (!found.places) return found;
    if (last?.live) throw new ApiError("This request can no longer be found; the proxy or its worker may have restarted");
    // People paste request ids and trace ids here too.
    return last ?? { ...found, ...(await ask("streams", { q: id.slice(0, 128), limit: MOST_MATCHES, live_limit: MOST_MATCHES })) };
  }

  function draw(found) {
    if (found.places) {
      const matches = [...found.live, ...found.recent], trace = matches.find((record) => record.trace_id && id.toLowerCase().includes(record.trace_id));
      const title = heading("Requests with this in one of their ids", trace && link(traceLink(trace.trace_id), "onward", "See this trace as one run"));
      update(instead, matches.length ? card("requests", title, requestTable(matches)) : missing("request", found.places));
    } else if (JSON.stringify(found) !== JSON.stringify(last)) {
      update(instead);
      update(state, badges((last = found)));
      panels.show(found, linkTo);
    }
  }

  function drawVictims({ recent, matched }) {
    update(victims, matched > 0 && card("requests", heading(`${count(matched, "request")} stalled behind this one's prefill`), requestTable(recent)));
  }

  const loadVictims = () => ask("streams", { blocked_by: id.toLowerCase().slice(0, 128), limit: MOST_MATCHES, live_limit: 0 });
  return { element, feeds: [{ element: victims, load: loadVictims, draw: drawVictims }, { element: own, load, draw }] };
}

export function traceView(id, back) {
  const path = `traces/${encodeURIComponent(id)}`, body = h("div.stack");
  const draw = (run) => update(body, run.places ? missing("trace", run.places) : runPanels(run));
  return { element: frame(id, path, back, null, body), feeds: [{ element: body, load: () => find(path), draw }] };
}
