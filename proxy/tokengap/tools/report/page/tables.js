// The tables that only a report has. They give the server's ids, since a reader may have only its log.

import { shares } from "./chart.js";
import { card, h, heading, link, streamLink, table } from "./dom.js";
import { ABSENT, count, duration, number, sum, utc, words } from "./format.js";
import { goodFirst } from "./goodput.js";
import { REQUEST_COLUMNS } from "./lists.js";
import { deniedColumn, servedColumn } from "./panels.js";

const VALUES = 30;

export function blockerTable(blockers) {
  return table([
    ["Request", "id", (each) => each.id],
    ["Server's id", "id.long", (each) => each.upstream_id ?? ABSENT],
    ["Tags", "name", ({ tags = {} }) => h("bdi", null, Object.entries(tags).map((tag) => tag.join("=")).join(", ") || ABSENT)],
    ["Input tokens", "number", (each) => number(each.input_tokens)],
    ["Delayed", "number", (each) => count(each.callers, "request")],
  ], blockers, { stacks: true });
}

export function splitTable({ name, values }) {
  const shown = values.slice(0, VALUES);
  const spread = (figure, title) => ["p50", "p99"].map((at) => [`${title} ${at}`, "number", (each) => duration(each[figure][at])]);
  return card("split",
    heading(`By ${name}`, values.length > VALUES ? `the ${VALUES} most harmed of ${number(values.length)}` : null),
    table([
      ["Value", "name", (each) => h("bdi", null, each.name || "(none)")],
      servedColumn,
      ["Results", "picture", (each) => shares(goodFirst(each.results, each.goodput))],
      ["Requests", "number", (each) => number(each.requests)],
      ...deniedColumn(shown, (each) => each.goodput),
      ["Commonest harm", "commonest", ({ harm }) => (harm ? words(harm).replaceAll("/", ", ") : ABSENT)],
      ["Stall time", "number", (each) => duration(sum(each.stall_ms) || null)],
      ...spread("ttft_ms", "TTFT"),
      ...spread("tbt_ms", "TBT"),
    ], shown, { stacks: true }),
  );
}

export function requestTable(records) {
  const ids = ({ id, upstream_id }) => [link(streamLink(id), "opens", id), upstream_id && h("span.server-id", null, upstream_id)];
  return table([
    ["Request, and server's id", "id.long", ids],
    ["Started (UTC)", "note.started", (record) => utc(record.time).slice(0, -4).split(" ").map((part) => [h("span", null, part), " "])],
    ...REQUEST_COLUMNS,
  ], records, { stacks: true });
}
