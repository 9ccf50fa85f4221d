// The bad periods of the last day, and how far back the proxy can see.

import { address, linkTo } from "./address.js";
import { RECENT_SECONDS } from "./chart.js";
import { card, h, heading, link, prose } from "./dom.js";
import { finding } from "./findings.js";
import { count, span } from "./format.js";

const SHOWN = 3;

const seconds = (time) => Date.parse(time) / 1000;
const localTime = (unixTime) => new Date(unixTime * 1000).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
const requestsOf = ({ where = {}, since, until }) => linkTo({ ...where, since, until });

function axis({ periods, unix_time: now, window_seconds: length, reach, steps, step_seconds }) {
  const place = (from, to) => {
    const [left, right] = [from, to].map((time) => 100 * Math.min(1, Math.max(0, 1 - (now - time) / length)));
    return { left: `${left}%`, width: `${right - left}%` };
  };
  const mark = (each) =>
    h("a.bad", { href: requestsOf(each), title: each.text, tabindex: -1, style: place(seconds(each.since), seconds(each.until)) });
  // Only a time in which requests were served well is green. The proxy may have been down in the others.
  const served = ({ goodput, age_seconds: age }) => goodput.good > 0 && h("span.served", { style: place(now - age, now - age + step_seconds) });
  const unseen = reach.seconds < length && h("span.unseen", { title: "Nothing is known of this time", style: place(0, now - reach.seconds) });
  return h("figure", { "aria-hidden": true },
    h("div.day", { title: "In the grey parts, no request was served well" }, steps.map(served), unseen, periods.map(mark)),
    h("div.ends.note", null, [4, 3, 2, 1].map((part) => h("span", null, localTime(now - (part * length) / 4))), h("span", null, "now")),
  );
}

export function badPeriods(summary) {
  const { periods, earlier_periods: earlier, window_seconds, unix_time, reach } = summary;
  const pointer = earlier > 0 &&
    h("p.earlier", { "data-key": "earlier" },
      `Earlier in the last 24 hours there ${earlier === 1 ? "was" : "were"} ${count(earlier, "bad period")}. `,
      link(address({ window: "24h" }), "onward", "See the whole day"),
    );
  if (window_seconds <= RECENT_SECONDS) return pointer;
  const one = (each) => {
    const when = `It began at ${localTime(seconds(each.since))} on your clock, ${span(unix_time - seconds(each.since))} ago.`;
    return finding({ ...each, text: `${each.text} ${when}` }, requestsOf(each));
  };
  const worstFirst = periods.toSorted((a, b) => b.callers - a.callers), rest = worstFirst.slice(SHOWN);
  return card("periods",
    heading(periods.length ? count(periods.length, "bad period") : "No bad period", periods.length > 1 && "the worst first"),
    axis(summary),
    worstFirst.slice(0, SHOWN).map(one),
    rest.length > 0 && h("details", null, h("summary", null, `and ${rest.length} more`), rest.map(one)),
    h("p.note.reach", null, prose(reach.text)),
    pointer,
  );
}
