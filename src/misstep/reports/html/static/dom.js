// Building elements. Text only ever enters the page as a text node, through `h`.

// Control characters and the marks that reverse text; newlines and tabs are harmless.
const UNSAFE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

function inert(text) {
  return String(text)
    .replaceAll("\r\n", "\n")
    .replace(UNSAFE, (character) => {
      const code = character.charCodeAt(0).toString(16);
      return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
    });
}

/** `h("a.button", {href}, "text", child)`. Null, false and "" children are left out. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) setProperty(element, key, value);
  }
  return fill(element, children);
}

function setProperty(element, key, value) {
  if (value == null || value === false) return;
  if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
  else if (key === "style") Object.assign(element.style, value);
  else element.setAttribute(key, value === true ? "" : value);
}

function fill(element, ...children) {
  const nodes = new DocumentFragment();
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false && child !== "") {
      nodes.append(child instanceof Node ? child : inert(child));
    }
  }
  element.replaceChildren(nodes);
  return element;
}

/** A browser may refuse storage, above all to a page opened from a file. */
const storage = {
  get(key) {
    try {
      return JSON.parse(localStorage.getItem(`misstep:${key}`));
    } catch {
      return null;
    }
  },
  set(key, value) {
    try {
      localStorage.setItem(`misstep:${key}`, JSON.stringify(value));
      return true;
    } catch {
      return false;
    }
  },
  keys(prefix) {
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(`misstep:${prefix}`));
      return keys.map((key) => key.slice("misstep:".length));
    } catch {
      return [];
    }
  },
  remove(key) {
    if (storage.get(key) !== null) localStorage.removeItem(`misstep:${key}`);
  },
};
