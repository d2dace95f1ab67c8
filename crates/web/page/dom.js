// Building the page. Strings only ever become text nodes.

/**
 * @param {string} selector a tag, and its classes after dots
 * @param {Content[]} children
 */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {Content[]} children
 */
export function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...children);
  return node;
}

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * Replaces what an element holds, unless the reader has selected some of it to copy.
 * @param {string} id
 * @param {Content[]} children
 */
export function fill(id, ...children) {
  const selection = getSelection();
  if (!selection || selection.isCollapsed || !byId(id).contains(selection.anchorNode)) {
    byId(id).replaceChildren(...children);
  }
}

/** @param {string} text */
export function empty(text) {
  return element("p.empty", text);
}

/**
 * An error reply, for people.
 * @param {string} error
 */
export function reason(error) {
  if (error.startsWith("NOPERM ")) return `${error.slice("NOPERM ".length)}.`;
  if (error.startsWith("ERR unknown command")) return "The command for this is renamed or turned off.";
  if (error.startsWith("LOADING ")) return "Not while the data is loading.";
  return error;
}
