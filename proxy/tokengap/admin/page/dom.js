// Build elements, and bring them up to date. Strings only ever become text nodes.

const present = (children) => children.flat(Infinity).filter((child) => child != null && child !== false);

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    // The page's policy forbids the style attribute, but not the object.
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

/** Replace an element's children, leaving out the absent ones. */
export function fill(element, ...children) {
  element.replaceChildren(...present(children));
  return element;
}

/** h("td.number", {title: "…"}, "text", child) */
export function h(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = build(document.createElement(tag), attributes, children);
  element.classList.add(...classes.filter(Boolean));
  return element;
}

export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text) return void (old.data = fresh.data);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const spare = Map.groupBy(old.childNodes, keyOf);
  const nodes = [...fresh.childNodes].map((node) => {
    const twin = spare.get(keyOf(node))?.shift();
    if (twin) patch(twin, node);
    return twin ?? node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => old.childNodes[index] === node || old.insertBefore(node, old.childNodes[index] ?? null));
}

/**
 * Like `fill`, but it keeps the elements that are there, and so keeps focus, selection and scrolling.
 * Siblings are matched by `data-key`, or else in order. Listeners are not carried over, so use links.
 */
export function update(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  patchChildren(element, h("div", null, children));
  if (!focused || focused === document.activeElement) return;
  if (!focused.isConnected) element.tabIndex = -1;
  (focused.isConnected ? focused : element).focus({ preventScroll: true });
}

export const streamLink = (id) => `#/streams/${encodeURIComponent(id)}`;
export const traceLink = (id) => `#/traces/${encodeURIComponent(id)}`;

const UNBROKEN = /(\d[\d.,]* (?:ms|s|min|h)\b|\(--[a-z\d-]+\))/; // a number with its unit, or a flag
const unbroken = (text) => text.split(UNBROKEN).map((part, index) => (index % 2 ? h("span.unbroken", null, part) : part));

/** A sentence from the API, in which `backticks` mark code. Code that is one of `ids` links to that request. */
export function prose(text, ids = []) {
  const code = (part) => (ids.includes(part) ? h("a", { href: streamLink(part) }, h("code", null, part)) : h("code", null, part));
  return text.split("`").map((part, index) => (index % 2 ? code(part) : unbroken(part)));
}

/** A link, where there is somewhere to go. */
export const link = (href, kind, ...children) => h(`${href ? "a" : "span"}.${kind}`, { href }, children);
export const heading = (title, note) => h("header", null, h("h2", null, title), note && h("span.note", null, note));
export const card = (kind, ...children) => h(`section.card.${kind}`, { "data-key": kind.split(".")[0] }, children);

/** Each column is [heading, class, cell]. On a phone, each row of a table that `stacks` becomes a block. */
export function table(columns, rows, { key, stacks } = {}) {
  const head = columns.map(([title, kind]) => h(`th.${kind}`, { scope: "col" }, title));
  const line = (row, index) =>
    h("tr", { "data-key": key?.(row, index) }, columns.map(([title, kind, cell]) => h(`td.${kind}`, { "data-label": title }, cell(row, index))));
  return h(`div.scroll.${stacks ? "stacks" : ""}`, null,
    h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows.map(line))),
  );
}

// A click anywhere in a row is a click on what it `opens`.
addEventListener("click", ({ target }) => {
  if (!target.closest("a, button") && getSelection().isCollapsed) target.closest("tr")?.querySelector(".opens")?.click();
});
