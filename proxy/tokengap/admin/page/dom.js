// Build elements. Strings only ever become text nodes.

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
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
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

/** A sentence from the API, in which `backticks` mark code. */
export function prose(text) {
  return text.split("`").map((part, index) => (index % 2 ? h("code", null, part) : part));
}

/** Each column is [heading, class, cell]. */
export function table(columns, rows, rowAttributes = () => null) {
  const head = columns.map(([heading, kind]) => h(`th.${kind}`, { scope: "col" }, heading));
  const line = (row, index) =>
    h("tr", rowAttributes(row), columns.map(([, kind, cell]) => h(`td.${kind}`, null, cell(row, index))));
  return h("div.scroll", null, h("table", null, h("thead", null, h("tr", null, head)), h("tbody", null, rows.map(line))));
}

/** Whether redrawing this would take away someone's selection or keyboard focus. */
export function inUse(element) {
  const selection = getSelection();
  const selected = !selection.isCollapsed && selection.containsNode(element, true);
  return selected || element.querySelector(":focus-visible") !== null;
}
