// The comparison with a baseline. changes.py has chosen the words, so the text report says the same.

import { card, h, heading, prose, table } from "./dom.js";
import { number } from "./format.js";

/** Sentences, each with the colour of its level. */
export const remarks = (all) => all.map(({ level, text }) => h(`p.remark.${level}`, null, prose(text)));

function changeTable({ model, streams, rows, notes }) {
  return card("comparison",
    heading(model == null ? "All models together" : h("bdi", null, model), `${number(streams.before)} streams before, ${number(streams.after)} after`),
    table([
      ["Figure", "label", (row) => row.figure],
      ["Before", "number", (row) => row.before],
      ["After", "number", (row) => row.after],
      ["Change", "change", (row) => h(`span.${row.level}`, null, row.change)],
    ], rows),
    remarks(notes),
  );
}

export const changeTables = (all) => h("div.pair.even", null, all.map(changeTable));
