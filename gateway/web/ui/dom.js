// Building the page. A string only ever becomes a text node or an attribute's value, never markup.

export const byId = (id) => document.getElementById(id);
export const address = (path) => new URL(path, location.href);

/** `h("p.quiet", {title}, "text", child)`. The attributes are optional, and empty children are skipped. */
export const h = (selector, ...content) => build("http://www.w3.org/1999/xhtml", selector, content);
export const svg = (selector, ...content) => build("http://www.w3.org/2000/svg", selector, content);

function build(namespace, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...present(content));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/** Replaces only the children that differ, so that a refresh keeps focus and selected text. */
export function show(parent, ...children) {
  const wanted = present(children).map((child) => (child instanceof Node ? child : new Text(child)));
  const shown = [...parent.childNodes];
  wanted.forEach((child, index) => {
    if (!shown[index]) parent.append(child);
    else if (!shown[index].isEqualNode(child)) shown[index].replaceWith(child);
  });
  for (const extra of shown.slice(wanted.length)) extra.remove();
}

export function meter(share, tone) {
  const bar = h(`i.${tone}`);
  bar.style.width = `${Math.min(share || 0, 1) * 100}%`;
  return h("span.meter", { "aria-hidden": true }, bar);
}

export const dotted = (...parts) => parts.filter(Boolean).join(" · ");
