// A report of a log, drawn once with the admin page's panels. It replaces the same report as text.

import { shares } from "./chart.js";
import { card, fill, h, heading, prose, streamLink, table } from "./dom.js";
import { room } from "./engines.js";
import { findings } from "./findings.js";
import { ABSENT, count, duration, number, percent, servedWell, sum, utc, words } from "./format.js";
import { goodFirst, goodput } from "./goodput.js";
import { requestTable } from "./lists.js";
import { overTime } from "./over-time.js";
import { budgetTiles, modelTable, tagTable, ttftParts } from "./panels.js";
import { RequestPanels } from "./request.js";

const PERIODS = 10;
const VALUES = 30;

const { report, pictured, worst, troubles, left_out, verdicts, version } = JSON.parse(document.getElementById("data").textContent);
const { diagnosis, periods } = report;

const section = (title, note, ...content) =>
  h("section.stack.part", null, h("header", null, h("h1", null, title), note && h("p.note", null, note)), content);

function title() {
  const { first_request: first, last_request: last, all, chosen = [] } = report;
  const during = first && `${utc(first).slice(0, -4)} to ${utc(last).slice(first.slice(0, 10) === last.slice(0, 10) ? 11 : 0)}`;
  document.title = `tokengap report${first ? `, ${first.slice(0, 10)}` : ""}`;
  return h("header.title", null,
    h("h1", null, "How callers were served"),
    h("p", null, [during, `${count(all.requests, "request")} to ${count(Object.keys(report.models).length, "model")}`].filter(Boolean).join(" · ")),
    chosen.length > 0 && h("p.note", null, "Only those chosen by ", h("code", null, chosen.join(" "))),
    troubles.map((trouble) => h("p.over", null, trouble)),
  );
}

function blockerTable(blockers) {
  return table([
    ["Request", "id", (each) => each.id],
    ["Server's id", "id", (each) => each.upstream_id ?? ABSENT],
    ["Tags", "name", ({ tags = {} }) => h("bdi", null, Object.entries(tags).map((tag) => tag.join("=")).join(", ") || ABSENT)],
    ["Input tokens", "number", (each) => number(each.input_tokens)],
    ["Held up", "number", (each) => count(each.callers, "caller")],
  ], blockers, { stacks: true });
}

function badPeriods() {
  const shown = periods.toSorted((a, b) => b.callers - a.callers).slice(0, PERIODS);
  const firstWith = (advice) => shown.findIndex((each) => each.advice === advice);
  const one = ({ text, advice, blockers }, index) =>
    h("li", null,
      h("p", null, prose(text), " ", advice && firstWith(advice) === index && h("span.advised", null, prose(advice))),
      blockers && blockerTable(blockers),
    );
  const some = periods.length > PERIODS ? `only the ${PERIODS} worst` : periods.length > 1 ? "the worst first" : null;
  return card("periods.bad", heading(periods.length > 1 ? "Bad periods" : "The bad period", some), h("ul", null, shown.map(one)));
}

function split({ name, values }) {
  const spread = (figure, title) => ["p50", "p99"].map((at) => [`${title} ${at}`, "number", (each) => duration(each[figure][at])]);
  const served = ({ goodput }) => h(goodput.met === false ? "span.over" : "span", null, servedWell(goodput));
  return card("split",
    heading(`By ${name}`, values.length > VALUES ? `the ${VALUES} most harmed of ${number(values.length)}` : null),
    table([
      ["Value", "name", (each) => h("bdi", { title: each.name }, each.name || "(none)")],
      ["Served well", "number", served],
      ["Results", "picture", (each) => shares(goodFirst(each.results, each.goodput))],
      ["Requests", "number", (each) => number(each.requests)],
      ["Stall time", "number", (each) => duration(sum(each.stall_ms) || null)],
      ...spread("ttft_ms", "TTFT"),
      ...spread("tbt_ms", "TBT"),
    ], values.slice(0, VALUES), { stacks: true }),
  );
}

function comparison({ all: { changes, median_conditions } }) {
  const value = (side) => (row) => (row[side] == null ? ABSENT : row.unit === "ratio" ? percent(row[side]) : duration(row[side]));
  const unlike = Object.entries(median_conditions).filter(([, { alike }]) => !alike);
  return card("comparison",
    heading("Against the baseline", report.baseline.logs.map((log) => log.name).join(", ")),
    table([
      ["Figure", "label", (row) => `${words(row.figure).replace(/^t[a-z]+t$/, (name) => name.toUpperCase())}, ${row.statistic}`],
      ["Before", "number", value("before")],
      ["After", "number", value("after")],
      ["Change", "number", ({ change }) => change?.toLocaleString("en", { style: "percent", signDisplay: "exceptZero" }) ?? ABSENT],
    ], changes),
    unlike.map(([name, { before, after }]) => h("p.note", null, `Median ${words(name)} went from ${before} to ${after}, which alone can move the figures.`)),
  );
}

function picture(record) {
  const panels = new RequestPanels();
  panels.show(record);
  return h("article.stack", { id: streamLink(record.id).slice(1) },
    h("p.note", null, "Request ", h("code.id", null, record.id), " to ", h("bdi", null, record.model), `, ${utc(record.time)}`,
      record.upstream_id && ["; the server's id is ", h("code.id", null, record.upstream_id)],
    ),
    panels.element,
  );
}

function method() {
  const logs = report.logs.map((log) => `${log.name} (${count(log.records, "record")})`).join(", ");
  return h("footer.note", null,
    h("p", null,
      "A caller was served well if the answer came whole, its first token within the p99 budget, and with no gap over the max-gap budget. ",
      "TTFT is the time to the first token, and TBT the time between tokens; p99 is the time that 99% stayed within. ",
      "Stall time is summed over streams. All is measured at the proxy, so a buffer after it does not show.",
    ),
    left_out.map((note) => h("p", null, `${note}.`)),
    h("p", null, `Made by tokengap ${version} from ${logs}. It holds no prompts and no output.`),
  );
}

const listed = report.list?.requests ?? worst;
const main = fill(document.querySelector("main"),
  title(),
  // A month that meets its objective may hold an outage, so the bad periods come first.
  periods.length > 0
    ? [h("div.pair", null, goodput(diagnosis), badPeriods()), section("Over the whole time", null, findings(diagnosis.findings))]
    : h("div.pair", null, goodput(diagnosis), findings(diagnosis.findings)),
  verdicts.length > 0 && card("verdicts", heading("Is it slower than the baseline?"), verdicts.map((verdict) => h("p", null, prose(verdict)))),
  room(report.engines),
  report.all.steps.length > 1 && overTime(report),
  report.all.requests > 0 && section("Who was hit, and how hard", null,
    modelTable(diagnosis.models.filter(({ model }) => Object.hasOwn(report.models, model))),
    report.by && split(report.by),
    budgetTiles(diagnosis),
    h("div.pair.even", null, ttftParts(diagnosis), tagTable(diagnosis.tags)),
    report.comparison && comparison(report.comparison),
  ),
  listed.length > 0 && section("The worst requests", report.list ? `Of ${count(report.list.matched, "request")}.` : "A few for each of the commonest harms.", card("requests", requestTable(listed))),
  pictured.length > 0 && section("What it looked like", worst.length ? "The worst request of each of the commonest harms." : "The longest stalls, none of which harmed a caller.", pictured.map(picture)),
  method(),
);
main.querySelector(".findings details")?.setAttribute("open", "");
// The panels link to any request, and this file holds only a few.
for (const link of main.querySelectorAll("a[href]")) {
  if (!document.getElementById(link.getAttribute("href").slice(1))) link.replaceWith(...link.childNodes);
}
