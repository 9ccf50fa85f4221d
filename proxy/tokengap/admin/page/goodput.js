// The first figure: the share of requests that were served well, and what happened to the rest.

import { bars, shares, stepColumns } from "./chart.js";
import { card, h, link } from "./dom.js";
import { RESULTS, badge, count, number, percent, servedWell, sum } from "./format.js";

/** Requests by their result, the good first. One that timed out may have the result good, or none. */
export function goodFirst(results, { good, callers, hanging = 0, shut_out = 0, denied = shut_out }) {
  const counts = Object.assign({ good }, results, { good, hanging });
  return { ...counts, timed_out: callers - sum(counts), denied };
}

export function goodput(figures, linkTo) {
  const { share, met, objective, good, callers, hanging, timed_out, shut_out, denied } = figures.goodput;
  const state = met == null ? "idle" : met ? "good" : "bad";
  const missed = shut_out ? "an outage" : share >= objective && figures.models ? "a model is under its objective" : "under its objective";
  const nothing = figures.steps ? "No request has been judged yet" : "No request was judged"; // a log has no steps
  const harm = (name, many, where, text) => many > 0 && link(linkTo?.(where), "harm", badge(name, text), h("strong", null, number(many)));
  return card(`goodput.tile.${state}`,
    h("header", null, h("h2", null, "Served well"), met != null && h("span.state", null, met ? "meets its objective" : missed)),
    h("p.value", null, servedWell(figures.goodput), h("span.note", null, `objective ${percent(objective)}`)),
    shut_out > 0 && h("p.note.over", null, `${count(shut_out, "request")} denied`),
    (callers > 0 || !shut_out) && h("p.note", null, callers ? `${number(good)} of ${count(callers, shut_out ? "other request" : "request")}` : nothing),
    figures.paths?.some((path) => path.buffered || !path.up) && h("p.note.over", null, "This counts only as far as this proxy. The canary found trouble after the proxy."),
    figures.steps
      ? bars({ columns: stepColumns(figures, (step) => goodFirst(step.results, step.goodput)), format: number })
      : shares(goodFirst(figures.results, figures.goodput)),
    h("div.harms", null,
      harm("bad", hanging, { state: "live", result: "harmed" }, "hanging now"),
      harm("timed_out", timed_out, { timeout: "true" }, "timed out"),
      RESULTS.filter((result) => result !== "good").map((result) => harm(result, figures.results[result], { result })),
      !shut_out && harm("denied", denied, { harm: "denied" }, "denied, not judged"),
    ),
  );
}
