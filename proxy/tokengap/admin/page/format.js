// Numbers and names as people read them. model/units.py writes them alike.

import { h } from "./dom.js";

export const CAUSES = ["model", "upstream_buffer", "proxy", "client"];
export const VERDICTS = ["smooth", ...CAUSES];
export const RESULTS = ["failed", "refused", "abandoned", "buffered", "stalled", "slow_start", "empty", "slow", "good"];
export const REASONS = {
  model: ["prefill", "engine", "alone", "tool", "reasoning", "setup", "first_gap"],
  upstream_buffer: ["merged", "size", "timer", "whole"],
};
export const OTHER = "other"; // a label of the metrics, which no request carries
export const ABSENT = "–";

const UNITS = [[5970e3, 3600e3, "h"], [99950, 60e3, "min"], [999.5, 1e3, "s"], [-Infinity, 1, "ms"]];
const SPANS = [[172800, 86400, "d"], [7200, 3600, "h"], [60, 60, "min"], [-Infinity, 1, "s"]];

export function duration(ms) {
  if (ms == null) return ABSENT;
  const [, size, unit] = UNITS.find(([least]) => ms >= least);
  const value = ms / size;
  return `${+value.toFixed(value < 10 ? 2 : value < 100 ? 1 : 0)} ${unit}`;
}

/** For axes, whose marks may differ in the fourth digit. */
export function tick(ms) {
  if (ms === 0) return "0";
  return ms < 1000 ? `${+ms.toFixed(2)} ms` : `${+(ms / 1000).toFixed(4)} s`;
}

export function span(seconds) {
  const [, unit, name] = SPANS.find(([least]) => seconds >= least);
  return `${Math.floor(Math.max(0, seconds) / unit)} ${name}`;
}

export const number = (value) => (value == null ? ABSENT : value.toLocaleString("en"));
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sum = (values) => Object.values(values).reduce((total, value) => total + value, 0);
export const words = (name) => name.replaceAll("_", " ");
export const utc = (time) => `${time.replace("T", " ").slice(0, 19)} UTC`;

export const rate = (perSecond) => (perSecond >= 9.95 ? number(Math.round(perSecond)) : `${+(perSecond * (1 + Number.EPSILON)).toPrecision(2)}`);

export function percent(part, whole = 1) {
  const share = (100 * part) / whole;
  if (share > 0 && share < 0.1) return "<0.1%";
  const fine = share < 9.95 || share >= 90;
  return `${Math.min(+share.toFixed(fine ? 1 : 0), part < whole ? 99.9 : 100) || 0}%`;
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

/** A cause, result, reason or part, with its colour. */
export const badge = (name, text = words(name)) => h(`span.badge.${name}`, null, text);

/** The id of the request whose prefill or set-up delayed this one, for each stall that has one. */
export const blockers = (record) => (record.stalls ?? []).map((stall) => stall.blocked_by).filter(Boolean);

/** What a running request still lacks, if it has had no output. */
export const awaited = (record) => (!(record.stream || record.stream_asked) ? "no answer" : record.waiting ? "no first token" : null);

/** The share of requests that were served well. While all are denied, a share would count only earlier ones. */
export const servedWell = ({ good, callers, shut_out }) => (shut_out ? "denied" : callers ? percent(good, callers) : ABSENT);

/** Give the colour and the name of a running request's silence. */
export function silenceOf({ silent_for }) {
  if (silent_for === "client") return { kind: "client", name: "client: not reading now" };
  return silent_for ? { kind: "wait", name: `waiting for ${silent_for}` } : { kind: "hanging", name: "silent now" };
}

export function badges(record) {
  if (record.overdue) {
    const byClient = record.silent_for === "client";
    return badge(byClient ? "client" : "bad", `${byClient ? "client not reading" : (awaited(record) ?? "stalled")} for ${duration(record.silent_ms)}`);
  }
  const status = record.error_status ? `${record.error_status} inside a 200` : record.outcome === "ok" && record.status >= 400 && `HTTP ${record.status}`;
  const ending = status || (record.outcome !== "ok" && record.outcome);
  const harmed = record.result && record.result !== "good";
  const unjudged = record.unmeasured ? "unmeasured" : record.stream ? "no output" : "not a stream";
  const reason = record.verdict === "upstream_buffer" ? record.buffer_reason : record.verdict === "model" && mainReason(record);
  return [
    harmed && h("span.tag.alarm", null, words(record.result)),
    record.timeout_ms && h("span.tag.alarm", null, `timeout of ${duration(record.timeout_ms)}`),
    record.verdict && !((harmed || record.timeout_ms) && record.verdict === "smooth") && !onlyClosed(record) && badge(record.verdict, words(record.verdict) + (reason ? `: ${reason}` : "")),
    ending && h("span.tag", null, words(ending)),
    record.live ? h("span.tag", null, record.silent_for ? `waiting for ${record.silent_for}` : "running") : !record.verdict && !ending && h("span.tag", null, unjudged),
  ];
}

/** Say whether its only stall is the second or so that a timeout took to close it, as judge/endings.py does. */
const onlyClosed = ({ timeout_ms, outcome, stalls = [] }) =>
  timeout_ms && outcome === "upstream_cut" && stalls.length === 1 && stalls[0].open && stalls[0].gap_ms <= 1500;

function mainReason({ stall_reason_ms: spent = {} }) {
  return REASONS.model.filter((reason) => spent[reason]).sort((a, b) => spent[b] - spent[a])[0];
}
