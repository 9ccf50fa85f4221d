// What the user has chosen lives in the address, so that a view can be shared and Back undoes a choice.

export const WINDOWS = { "1m": "1 min", "5m": "5 min", "15m": "15 min", "1h": "1 h", "6h": "6 h", "24h": "24 h" };
export const LISTS = { recent: "Recent", harm: "Harmed", worst: "Worst", ttft: "Slow starts", day: "Worst, 24 h", running: "Running" };
/** They narrow the list alone. The model and the window apply to everything. */
export const FILTERS = ["result", "verdict", "outcome", "tag", "cause", "reason", "status", "setup_fault", "blocked_by", "api", "harm", "timeout", "models", "since", "until"];
export const UNFILTERED = Object.fromEntries(["q", ...FILTERS].map((name) => [name, ""]));

const DEFAULTS = { window: "5m", list: "recent", model: "", offset: "", ...UNFILTERED };
const CHOICES = { window: WINDOWS, list: LISTS };

export function chosen(hash = location.hash) {
  const query = new URLSearchParams(hash.replace(/^[^?]*/, ""));
  const allowed = (name, value) => value !== null && (!CHOICES[name] || Object.hasOwn(CHOICES[name], value));
  return Object.fromEntries(Object.entries(DEFAULTS).map(([name, usual]) => [name, allowed(name, query.get(name)) ? query.get(name) : usual]));
}

/** Whether the list is another than the usual one, which shows the latest requests of every kind. */
export const narrowed = (choice) => FILTERS.some((name) => choice[name]) || choice.list !== "recent" || choice.offset !== "";

/** The overview's address with these changes, from the top of the list. */
export function address(changes) {
  const unusual = Object.entries({ ...chosen(), offset: "", ...changes }).filter(([name, value]) => value !== DEFAULTS[name]);
  return unusual.length ? `#/?${new URLSearchParams(unusual)}` : "#/";
}

/** The address that lists the requests behind a figure, given as parameters of /api/streams. */
export function linkTo({ state, ...where }) {
  if (!state && Object.keys(where).every((name) => name === "model" || name === "window")) return address(where);
  const list = state === "live" ? "running" : where.result ? "harm" : where.cause || where.reason ? "worst" : "recent";
  return address({ ...UNFILTERED, ...where, list });
}

/** The kind and the id in an address such as #/streams/ID, or null on the overview. */
export function linked() {
  const [, kind, typed] = location.hash.match(/^#\/(streams|traces)\/([^?/]+)/) ?? [];
  try {
    return kind ? { kind, id: decodeURIComponent(typed) } : null;
  } catch {
    return { kind, id: typed };
  }
}
