// Element construction. Strings only ever become text nodes or attribute values, never markup.

function configureElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, children);
}

/** Replace the children. Arrays are flattened, and null, undefined and false are skipped. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** `selector` is a tag name followed by any classes, as in "a.button.primary". */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return configureElement(document.createElement(tag), { class: classes.join(" ") || null, ...attributes }, children);
}

/** `text` with a line break opportunity after each underscore and inside camelCase. */
export function insertWordBreaks(text) {
  return text.split(/(?<=_)|(?<=[a-z]{2})(?=[A-Z][a-z])/).flatMap((part, index) => (index ? [createElement("wbr"), part] : part));
}

export function createSvgElement(tag, attributes = {}, ...children) {
  return configureElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Call `handlers[key]` for each unmodified key press outside a form field, until `signal` aborts. */
export function bindKeys(handlers, signal) {
  const handleKey = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, select, textarea")) return;
    const handler = handlers[event.key.toLowerCase()];
    if (!handler) return;
    event.preventDefault();
    handler(event);
  };
  document.addEventListener("keydown", handleKey, { signal });
}
