// Choose the view from the address, and keep it up to date while the tab is visible.

import { ApiError, ask, linkedStream } from "./api.js";
import { fill } from "./dom.js";
import { span } from "./format.js";
import { Overview, choose, chosen } from "./overview.js";
import { StreamView } from "./stream.js";

const REFRESH_MS = 2000;
const TYPING_MS = 200;
const [search, pause, theme, trouble, main, instance] = ["search", "pause", "theme", "trouble", "view", "instance"].map(
  (id) => document.getElementById(id),
);

const overview = new Overview();
let view, timer, typing, updatedAt;
let paused = false;
let turn = 0; // an answer to an earlier turn is dropped

/** `asked` says that the user caused this, and so expects everything to be redrawn. */
async function refresh(asked) {
  clearTimeout(timer);
  const mine = ++turn;
  if (asked || !(paused || document.hidden)) {
    try {
      const summary = ask("summary", view.summaryQuery());
      const [about, data] = await Promise.all([summary, view.load()]);
      if (mine !== turn) return;
      const { host, upstream, uptime_seconds, version } = about.instance;
      instance.textContent = `${host} → ${upstream}`;
      instance.title = `tokengap ${version}, up for ${span(uptime_seconds)}`;
      view.draw(about, data, asked);
      updatedAt = new Date();
      showTrouble(null);
    } catch (error) {
      if (mine !== turn) return;
      if (!(error instanceof ApiError)) reportError(error);
      showTrouble(error);
    }
  }
  timer = setTimeout(refresh, REFRESH_MS);
}

function showTrouble(error) {
  const age = updatedAt ? ` What you see is from ${updatedAt.toLocaleTimeString()}.` : "";
  const text = error ? `${error.message}.${age}` : "";
  if (trouble.textContent !== text) trouble.textContent = text;
  trouble.hidden = !error;
  document.body.classList.toggle("stale", Boolean(error));
  pause.textContent = paused ? "Paused" : error ? "Retrying" : "Live";
}

function route() {
  const id = linkedStream();
  const next = id === null ? overview : new StreamView(id, overview.address);
  if (next === overview) overview.address = location.hash || "#/";
  if (next !== view) {
    fill(main, (view = next).element);
    scrollTo(0, 0);
  }
  if (document.activeElement !== search) search.value = id === null ? chosen().q : "";
  refresh(true);
}

function find() {
  clearTimeout(typing);
  const q = search.value.trim();
  if (view === overview) choose({ q });
  else if (q) location.hash = `#/?${new URLSearchParams({ q })}`;
}

search.addEventListener("input", () => {
  clearTimeout(typing);
  typing = setTimeout(find, TYPING_MS);
});
search.addEventListener("keydown", (event) => event.key === "Enter" && find());
pause.addEventListener("click", () => {
  pause.setAttribute("aria-pressed", (paused = !paused));
  pause.textContent = paused ? "Paused" : "Live";
  refresh(false);
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== search && !(event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    search.select();
    search.focus();
  }
});

function remembered(name, value) {
  try {
    if (value) localStorage.setItem(name, value);
    return localStorage.getItem(name);
  } catch {
    return value; // storage is blocked
  }
}

const root = document.documentElement;
root.dataset.theme = remembered("tokengap.theme") ?? "";
theme.addEventListener("click", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = remembered("tokengap.theme", dark ? "light" : "dark");
});

addEventListener("hashchange", route);
document.addEventListener("visibilitychange", () => refresh(false));
route();
