// Choose the view from the address, and keep it up to date while the tab is visible.
// A view has `feeds`, each of which loads and draws one part. One that fails is marked, and the others go on.

import { address, chosen, linked } from "./address.js";
import { ApiError, ask } from "./api.js";
import { streamView, traceView } from "./details.js";
import { fill, link, update } from "./dom.js";
import { span } from "./format.js";
import { Overview } from "./overview.js";
import "./theme.js";

const REFRESH_MS = 2000;
const HIDDEN_MS = 30_000;
const TYPING_MS = 200;
const [search, pause, age, trouble, main, about] = ["search", "pause", "age", "trouble", "view", "instance"].map((id) => document.getElementById(id));

function showInstance({ host, upstream, uptime_seconds, version }) {
  about.textContent = `${host} → ${upstream}`;
  about.title = `tokengap ${version}, up for ${span(uptime_seconds)}`;
}

const overview = new Overview(showInstance);
let view, timer, typing, title;
let back = "#/";
let paused = false;
let askedAt = 0;
let turn = 0; // an answer to an earlier turn is dropped

const refused = (error) => error?.status === 400;

/** `asked` says that the user caused this, and so expects everything to be redrawn. */
async function refresh(asked) {
  clearTimeout(timer);
  const mine = ++turn;
  const run = async (feed) => {
    try {
      const loaded = await feed.load();
      if (mine !== turn) return;
      feed.draw(loaded, asked);
      Object.assign(feed, { error: null, updatedAt: new Date() });
    } catch (error) {
      if (mine !== turn) return;
      if (!(error instanceof ApiError)) reportError(error);
      feed.error = error;
    }
    showFreshness();
  };
  // Asking again cannot mend an address that the proxy refuses.
  const due = view.feeds.filter((feed) => asked || !(paused || refused(feed.error)));
  // A hidden tab goes on with the first feed now and then, because its title is all that shows.
  const hidden = document.hidden && !asked, titleDue = view === overview && Date.now() - askedAt > HIDDEN_MS;
  if (!hidden || titleDue) {
    askedAt = Date.now();
    await Promise.all(due.slice(0, hidden ? 1 : undefined).map(run));
  }
  showFreshness();
  if (mine === turn) timer = setTimeout(refresh, REFRESH_MS);
}

function showFreshness() {
  for (const { element, error, updatedAt } of view.feeds) {
    for (const card of [element, ...element.querySelectorAll(".card")].filter((each) => each.matches(".card"))) {
      if (!error) delete card.dataset.stale;
      else card.dataset.stale = updatedAt ? `Stale since ${updatedAt.toLocaleTimeString()}` : "Not loaded";
    }
  }
  const errors = view.feeds.map((feed) => feed.error).filter(Boolean);
  const error = errors.find((each) => !refused(each)), mistake = errors.find(refused);
  if (error) update(trouble, `${error.message}. What is marked stale is out of date.`);
  else update(trouble, mistake && [`This address has a mistake: ${mistake.body?.error ?? "the proxy refuses it"}. `, link("#/", "", "Clear the address")]);
  trouble.hidden = !errors.length;
  document.body.classList.toggle("stale", Boolean(error));
  pause.textContent = paused ? "Paused" : error ? "Retrying" : "Live";
  const updatedAt = Math.min(...view.feeds.map((feed) => feed.updatedAt ?? Date.now()));
  age.textContent = paused ? `as of ${span((Date.now() - updatedAt) / 1000)} ago` : "";
  title = view.title ?? title;
  document.title = error ? `(down) ${title.replace("(!) ", "")}` : paused ? `(paused) ${title}` : title;
}

function route() {
  const { kind, id } = linked() ?? {};
  const next = kind ? { streams: streamView, traces: traceView }[kind](id, back) : overview;
  if (!kind) {
    back = location.hash || "#/";
    overview.enter();
  }
  if (next !== view) {
    if (view === overview) overview.leave();
    fill(main, (view = next).element);
    title = document.title;
    if (kind) scrollTo(0, 0);
    else overview.comeBack();
  }
  if (!typing && search.value.trim() !== chosen().q) search.value = chosen().q;
  refresh(true);
}

function find() {
  typing = clearTimeout(typing);
  const q = search.value.trim();
  // A search is one step in the history, however many keys it took.
  if (q && chosen().q) location.replace(address({ q }));
  else if (q || view === overview) location.hash = address({ q });
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(find, TYPING_MS);
});
search.addEventListener("keydown", (event) => event.key === "Enter" && find());
pause.addEventListener("click", () => {
  pause.setAttribute("aria-pressed", (paused = !paused));
  showFreshness();
  refresh(false);
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !(event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});
addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => refresh(false));
route();
// Only the overview asks for this by itself. The view's own feeds report any failure.
if (view !== overview) ask("summary", { window: "5s" }).then((summary) => showInstance(summary.instance), () => {});
