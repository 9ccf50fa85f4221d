// A report of a log, drawn once with the admin page's panels. It replaces the same report as text.

import { changeTables, remarks } from "./baseline.js";
import { card, fill, h, heading, prose, streamLink } from "./dom.js";
import { room } from "./engines.js";
import { findings } from "./findings.js";
import { count, utc } from "./format.js";
import { goodput } from "./goodput.js";
import { overTime } from "./over-time.js";
import { budgetTiles, modelTable, tagTable, ttftParts } from "./panels.js";
import { RequestPanels } from "./request.js";
import { blockerTable, requestTable, splitTable } from "./tables.js";

const { report, answer, warnings, changes, pictured, worst, left_out, version } = JSON.parse(document.getElementById("data").textContent);
const { diagnosis } = report, { headline } = answer;
const headlineIsPeriod = "since" in headline;

const section = (title, note, ...content) =>
  h("section.stack.part", null, h("header", null, h("h1", null, title), note && h("p.note", null, note)), content);

function title() {
  const { first_request: first, last_request: last, all, chosen = [] } = report;
  const during = first && `${utc(first).slice(0, -4)} to ${utc(last).slice(first.slice(0, 10) === last.slice(0, 10) ? 11 : 0)}`;
  document.title = `tokengap report${first ? `, ${first.slice(0, 10)}` : ""}`;
  return h("header.title", null,
    h("h1", null, "How requests were served"),
    h("p", null, [during, `${count(all.requests, "request")} for ${count(Object.keys(report.models).length, "model")}`].filter(Boolean).join(" · ")),
    chosen.length > 0 && h("p.note", null, "Only the requests chosen by ", h("code", null, chosen.join(" "))),
  );
}

/** Whether requests were served well, why not, what to do, and how much room is left. */
function firstScreen() {
  const why = findings([headline]);
  if (headline.blockers) why.append(blockerTable(headline.blockers));
  return [
    h("div.pair.answer", null,
      goodput(diagnosis),
      h("div.stack", null,
        why,
        answer.room && card("room-left", heading("Room left"), remarks([answer.room])),
      ),
    ),
    warnings.length > 0 && card("warnings", warnings.map((warning) => h("p", null, prose(warning)))),
    answer.against_baseline.length > 0 && card("verdicts", heading("Against the baseline"), remarks(answer.against_baseline)),
  ];
}

function badPeriods({ periods, periods_left_out }) {
  const firstWith = (advice) => periods.findIndex((each) => each.advice === advice);
  const one = ({ text, advice, blockers }, index) =>
    h("li", null,
      h("p", null, prose(text), " ", advice && firstWith(advice) === index && h("span.advised", null, prose(advice))),
      blockers && blockerTable(blockers),
    );
  const rest = periods_left_out ? ` The list leaves out ${count(periods_left_out, "smaller period")}.` : "";
  return section(headlineIsPeriod ? "Other bad periods" : "Bad periods", `The worst comes first.${rest}`,
    card("bad-periods.bad", h("ul", null, periods.map(one))),
  );
}

/** A plot is drawn in pixels, and a browser lays out the paper without telling the plot its new width. */
const redraws = [];
function fitPlots(printing) {
  document.body.classList.toggle("printing", printing);
  for (const redraw of redraws) redraw();
}
addEventListener("beforeprint", () => fitPlots(true));
addEventListener("afterprint", () => requestAnimationFrame(() => fitPlots(false)));

function picture(record) {
  const panels = new RequestPanels();
  panels.show(record);
  redraws.push(() => panels.show(record));
  return h("article.stack", { id: streamLink(record.id).slice(1) },
    h("p.note", null, "Request ", h("code.id", null, record.id), " for ", h("bdi", null, record.model), `, ${utc(record.time)}`,
      record.upstream_id && ["; the server's id is ", h("code.id", null, record.upstream_id)],
    ),
    panels.element,
  );
}

function method() {
  const names = ({ logs }) => logs.map((log) => `${log.name} (${count(log.records, "record")})`).join(", ");
  return h("footer.note", null,
    h("p", null,
      "A request was served well if its answer came whole, and met the budgets for the first token, the longest gap and the time per token. ",
      "The share of such requests is goodput. Judged requests are those that count in goodput; denied requests do not count. ",
      "TTFT is the time to the first token, and TBT the time between tokens. 99% of the samples were within p99. ",
      "Stall time is summed over streams. All times are measured at the proxy, so a buffer after the proxy does not show.",
    ),
    left_out.map((note) => h("p", null, note)),
    h("p", null,
      `Made by tokengap ${version} from ${names(report)}. `,
      report.baseline && `The baseline is ${names(report.baseline)}. `,
      "This file contains no prompts and no output.",
    ),
  );
}

const listed = report.list?.requests ?? worst;
const main = fill(document.querySelector("main"),
  title(),
  firstScreen(),
  answer.periods.length > 0 && badPeriods(answer),
  answer.findings.length > 0 && section(`${headlineIsPeriod ? "Findings" : "Other findings"}, over the whole time`, null, findings(answer.findings)),
  report.all.steps.length > 1 && overTime(report),
  report.all.requests > 0 && section(diagnosis.tags.length ? "By model and tag" : "By model", null,
    modelTable(diagnosis.models.filter(({ model }) => Object.hasOwn(report.models, model)), null, Infinity),
    report.by && splitTable(report.by),
    tagTable(diagnosis.tags, null, Infinity),
  ),
  report.all.streams > 0 && section("Latency", null, budgetTiles(diagnosis), ttftParts(diagnosis)),
  changes.length > 0 && section("Before and after", "Before is the baseline, and after is this log.", changeTables(changes)),
  report.engines.length > 0 && section("Capacity", null, room(report.engines, { ofLog: true })),
  listed.length > 0 && section(
    report.list ? "Requests, the worst first" : "The worst requests",
    report.list ? `${listed.length} of ${count(report.list.matched, "request")}.` : "A few for each of the commonest harms.",
    card("requests", requestTable(listed)),
  ),
  pictured.length > 0 && section("Some requests in detail",
    worst.length ? "The worst request of each of the commonest harms." : "The streams with the longest stalls. None was harmed.",
    pictured.map(picture),
  ),
  method(),
);
// Nothing is folded, so that a search and a printer both find all of it.
for (const folded of main.querySelectorAll("details")) folded.open = true;
// The panels link to any request, and this file has only a few.
for (const link of main.querySelectorAll("a[href]")) {
  if (!document.getElementById(link.getAttribute("href").slice(1))) link.replaceWith(...link.childNodes);
}
