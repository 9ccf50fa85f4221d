// Small pictures made of boxes. Every key has its colour in the style sheet.

import { h } from "./dom.js";
import { badge, duration, percent, roundUp, sum, words } from "./format.js";

export const RECENT_SECONDS = 900; // as in admin/day.py; only a longer window shows bad periods

const share = (part, whole) => `${(100 * part) / whole}%`;
const occupied = (values) => Object.entries(values).filter(([, value]) => value > 0);

export const legend = (keys) => h("span.legend", null, keys.map((key) => badge(key)));

/**
 * Stacked columns, each `{title, values, marked}` or undefined. A `budget` is drawn as a line, and reddens the
 * columns over it. `labels` are spread along the bottom.
 */
export function bars({ columns, format = duration, caption, labels = [], budget, top }) {
  const most = Math.max(0, ...columns.map((column) => sum(column?.values ?? {})));
  top ??= budget ? Math.max(budget * 1.25, most) : roundUp(most || 1);
  const draw = ({ title, values = {}, marked } = {}) => {
    const parts = occupied(values);
    const lines = parts.map(([key, value]) => (key === "idle" ? "" : `${words(key)}: `) + format(value));
    return h(`div.${marked ? "marked" : ""}`, { title: [title, ...lines].filter(Boolean).join("\n") || null },
      parts.map(([key, value]) => h(`i.${sum(values) > budget ? "bad" : key}`, { style: { height: share(value, top) } })),
    );
  };
  return h("figure.chart", null,
    caption && h("figcaption.note", null, most ? `${format(top)} ${caption}` : "None"),
    h("div.bars", { "aria-hidden": true }, columns.map(draw), budget && h("hr", { style: { bottom: share(budget, top) } })),
    labels.length > 0 && h("div.ends.note", null, labels.map((label) => h("span", null, label))),
  );
}

/** One bar, divided among the values. */
export function shares(values) {
  const whole = sum(values);
  return h("div.shares", null,
    occupied(values).map(([key, value]) => h(`i.${key}`, { title: `${words(key)}: ${percent(value, whole)}`, style: { flexGrow: value / whole } })),
  );
}

/** That bar, and under it each part's figure. */
export function split(values, format = duration, names = {}) {
  return [
    shares(values),
    h("div.parts", null,
      occupied(values).map(([key, value]) =>
        h("div", null, badge(key, names[key]), h("strong", null, format(value)), h("span.note", null, percent(value, sum(values)))),
      ),
    ),
  ];
}

/** Stretches of time, each `{kind, at_ms, length_ms}`, on an axis of this length. */
export function strip(stretches, length_ms) {
  return h("div.strip", null,
    stretches.map(({ kind, at_ms, length_ms: length }) =>
      h(`i.${kind}`, { title: `${words(kind)}: ${duration(length)}`, style: { left: share(at_ms, length_ms), width: share(length, length_ms) } }),
    ),
  );
}

/** A summary's steps as columns, padded at the front to fill the window. Those in a bad period are marked. */
export function stepColumns({ steps, window_seconds, step_seconds, unix_time, periods = [] }, values) {
  const missing = Math.max(0, Math.ceil(window_seconds / step_seconds) + 1 - steps.length);
  const column = (step) => {
    const start = 1000 * (unix_time - step.age_seconds), end = start + 1000 * step_seconds;
    const marked = window_seconds > RECENT_SECONDS && periods.some(({ since, until }) => Date.parse(since) < end && start < Date.parse(until));
    return { title: `${duration(Math.round(step.age_seconds) * 1000)} ago`, values: values(step), marked };
  };
  return [...Array(missing), ...steps.map(column)];
}
