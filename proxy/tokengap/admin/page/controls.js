// Buttons and menus that change the address. They are built once, so that a refresh never closes or blurs one.

import { address } from "./address.js";
import { h, update } from "./dom.js";

const choose = (changes) => (location.hash = address(changes));

export function segments(name, label, options) {
  const buttons = Object.entries(options).map(([value, text]) => h("button", { type: "button", value, onclick: () => choose({ [name]: value }) }, text));
  return {
    element: h("div.segments", { role: "group", "aria-label": label }, buttons),
    show: (choice) => buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === choice[name])),
  };
}

/** It keeps every value that it has been offered, since a filtered answer no longer names the others. */
export function menu(name, label, any, values = [], describe = (value) => value) {
  const known = new Set(values);
  const element = h("select", { "aria-label": label, onchange: () => choose({ [name]: element.value }) });
  const show = (choice, offered = []) => {
    for (const value of [...offered, choice[name]]) if (value) known.add(value);
    const option = (value, text) => h("option", { value, "data-key": value }, text);
    update(element, option("", any), [...known].map((value) => option(value, describe(value))));
    if (element.value !== choice[name]) element.value = choice[name];
    element.hidden = !known.size;
  };
  return { element, show };
}
