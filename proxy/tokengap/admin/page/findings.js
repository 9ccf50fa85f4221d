// What the proxy concludes: its findings, and what its canaries found on the way to the users.

import { card, h, link, prose, streamLink } from "./dom.js";
import { span } from "./format.js";

const MARKS = { bad: "!", warning: "!", good: "✓", idle: "…" };

// Only the sentences up to the one that counts the requests are bold. A name in backticks may have a full stop.
const UP_TO_THE_COUNT = /^(?:[^`]|`[^`]*`)*? of (?:the )?[\d,]+ (?:request|first token|gap)(?:[^`]|`[^`]*`)*?\.(?= )/;

const mark = (level) => h("span.mark", { role: "img", "aria-label": level }, MARKS[level]);

/** `href` is the address that lists the requests behind it, if there is one. */
export function finding({ level, text, advice, requests = [] }, href) {
  const main = text.match(UP_TO_THE_COUNT)?.[0] ?? text;
  return h(`div.finding.${level}`, null,
    mark(level),
    h("p", null,
      h("strong", null, prose(main)), " ",
      main !== text && [prose(text.slice(main.length + 1)), " "],
      advice && h("span.advised", null, prose(advice)), " ",
      href && link(href, "onward", "List them"),
      requests.length > 0 && h("span.guilty", null, "Caused by", requests.map((id) => h("a", { href: streamLink(id) }, h("code", null, id)))),
    ),
  );
}

/** `linkTo` turns a finding's `where` into that address. */
export function findings(all, linkTo, shown = 4) {
  const hasList = ({ where = {} }) => Object.keys(where).some((name) => !["model", "models", "window"].includes(name));
  const one = (each) => finding(each, linkTo && hasList(each) ? linkTo(each.where) : null);
  const rest = all.slice(shown);
  return card("findings",
    all.slice(0, shown).map(one),
    rest.length > 0 && h("details", null, h("summary", null, `and ${rest.length} more`), rest.map(one)),
  );
}

export function paths({ paths: all, unix_time }) {
  const one = ({ url, up, buffered, text, unix_time: checked }) =>
    h(`div.finding.${up && !buffered ? "good" : "bad"}`, null,
      mark(up && !buffered ? "good" : "bad"),
      h("p", null, h("strong", null, "Canary through ", h("code", null, url)), ": ", prose(text), ". ", h("span.note", null, `${span(unix_time - checked)} ago`)),
    );
  return all.length > 0 && card("paths", all.map(one));
}
