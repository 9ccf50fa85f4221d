// Numbers and names as people read them.

import { h } from "./dom.js";

export const CAUSES = ["model", "upstream_buffer", "proxy", "client"];
export const VERDICTS = ["smooth", ...CAUSES];
export const ABSENT = "–";

export function duration(ms) {
  if (ms == null) return ABSENT;
  if (ms < 0.995) return `${ms.toFixed(2)} ms`;
  if (ms < 9.95) return `${ms.toFixed(1)} ms`;
  if (ms < 999.5) return `${ms.toFixed(0)} ms`;
  if (ms < 99950) return `${(ms / 1000).toFixed(ms < 9995 ? 2 : 1)} s`;
  return ms < 5970e3 ? `${(ms / 60e3).toFixed(1)} min` : `${(ms / 3600e3).toFixed(1)} h`;
}

/** For budgets and axes: 2 s rather than 2.00 s. */
export function roundDuration(ms) {
  if (ms === 0) return "0";
  return ms < 1000 ? `${+ms.toFixed(2)} ms` : `${+(ms / 1000).toFixed(4)} s`;
}

export function span(seconds) {
  const [, unit, name] = [[172800, 86400, "d"], [7200, 3600, "h"], [60, 60, "min"], [-Infinity, 1, "s"]].find(
    ([least]) => seconds >= least,
  );
  return `${Math.floor(Math.max(0, seconds) / unit)} ${name}`;
}

export const number = (value) => (value == null ? ABSENT : value.toLocaleString("en"));
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (values) => Object.values(values).reduce((total, value) => total + value, 0);
export const words = (name) => name.replaceAll("_", " ");

export function percent(part, whole) {
  const share = (100 * part) / whole;
  if (!share) return "0%";
  if (share < 0.1) return "<0.1%";
  return `${share < 9.95 ? share.toFixed(1) : Math.min(Math.round(share), part < whole ? 99 : 100)}%`;
}

/** A percentile from the summary, which is read off a histogram. */
export function estimate(figure) {
  return figure.samples ? (figure.beyond_buckets ? "> " : "") + duration(figure.value_ms) : ABSENT;
}

/** The least of 1, 2 or 5 times a power of ten that is at least this. */
export function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 5, 10].find((digit) => digit * power >= value) * power;
}

export const badge = (verdict) => h(`span.badge.${verdict}`, null, words(verdict));

export function badges(record) {
  const ending = record.outcome === "ok" ? record.status >= 400 && `HTTP ${record.status}` : record.outcome;
  const unjudged = record.unmeasured ? "unmeasured" : record.stream ? "no output" : "not a stream";
  return [
    record.verdict ? badge(record.verdict) : !ending && !record.live && h("span.tag", null, unjudged),
    ending && h("span.tag.failed", null, words(ending)),
    record.live === true && h("span.tag", null, "running"),
  ];
}
