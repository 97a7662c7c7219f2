// Screens describe elements with `h`, and `render` makes the document match. Elements are kept from one
// update to the next, and so are focus and selection. A string can only ever become text.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

/** `h("a.button", {href}, "text")`. The attributes are optional, and children that are null or false are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = isAttributes(rest[0]) ? { ...rest.shift() } : {};
  attributes.class = [...classes, attributes.class].filter(Boolean).join(" ") || null;
  return new Description(tag || "div", attributes, rest);
}

class Description {
  constructor(tag, attributes, children) {
    Object.assign(this, { tag, attributes, children });
  }
}

function isAttributes(value) {
  return value?.constructor === Object;
}

export function render(parent, ...children) {
  const old = new Map([...parent.childNodes].map((node) => [described.get(node)?.key ?? node, node]));
  const nodes = [];
  // What is left out still has its position, so that its neighbours keep theirs when it comes and goes.
  const visit = (child, position) => {
    if (Array.isArray(child)) return child.forEach((each, index) => visit(each, `${position}.${index}`));
    if (child == null || child === false || child === "") return;
    const key = `${child.tag} ${child.attributes?.key ?? position}`;
    nodes.push(update(old.get(key) ?? create(parent, child), child, key));
    old.delete(key);
  };
  visit(children, "");
  old.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function create(parent, child) {
  if (!(child instanceof Description)) return document.createTextNode("");
  return document.createElementNS(child.tag === "svg" ? SVG : parent.namespaceURI, child.tag);
}

function update(node, child, key) {
  const before = described.get(node)?.attributes ?? {};
  described.set(node, { key, attributes: child.attributes });
  if (!(child instanceof Description)) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  render(node, child.children);
  for (const name of Object.keys({ ...before, ...child.attributes })) {
    const value = child.attributes[name];
    if (name === "value") {
      if (node.value !== value) node.value = value;
    } else if (name !== "key" && value !== before[name]) {
      set(node, name, value);
    }
  }
  return node;
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name.startsWith("--")) node.style.setProperty(name, value);
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
