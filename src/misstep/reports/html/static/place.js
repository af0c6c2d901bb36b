// The reader's place on each page: how far it is scrolled, what has the focus, and what is open.

const FOCUSABLE = "a[href], button, input, select, summary, [tabindex]";
const SECTIONS = "details, [data-section]";

const keptPlaces = new Map();
let shownAt; // the view and parameters of what is on the screen

/** A page is the same page in another run, and at another step. */
function pageKey({ view, params }) {
  return json([view, ticketIn(params), filtersIn(params), params.page]);
}

/** Changes the address of the page that is shown, and adds nothing to the history. */
function replaceAddress(address) {
  history.replaceState(history.state, "", address);
  shownAt = currentPlace();
}

/** Names each part by what stays when its figures change. It sees parts that are added on the way. */
function* namedParts(root) {
  const seen = new Map();
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_ELEMENT);
  for (let part; (part = walker.nextNode());) {
    if (!part.matches(`${FOCUSABLE}, ${SECTIONS}, .card`)) continue;
    const holder = part.closest("[data-key], [data-step], .card");
    const heading = holder?.querySelector(":scope > header h2");
    const label =
      part.ariaLabel ?? (part.matches("details") ? part.firstChild : heading)?.textContent;
    const own = holder?.dataset.key ?? holder?.dataset.step ?? part.getAttribute("href");
    const name = json([part.tagName, own, label?.replace(/[\d,.]+/g, "")]);
    seen.set(name, (seen.get(name) ?? 0) + 1);
    yield [`${name}${seen.get(name)}`, part];
  }
}

/** The `anchor` is a part on the screen, which stays where it is when what is above it grows. */
function placeIn(root) {
  const place = { top: scrollY, open: new Set(), focus: null, anchor: null };
  for (const [name, part] of namedParts(root)) {
    const hasFocus = part === document.activeElement;
    if (part.open || part.dataset.section === "open") place.open.add(name);
    if (hasFocus) place.focus = name;
    if (place.top && (hasFocus || !place.anchor)) {
      const { top, height } = part.getBoundingClientRect();
      if (height && top >= 0 && top < innerHeight) place.anchor = { name, top };
    }
  }
  return place;
}

function restorePlace(root, { top, open, focus, anchor }) {
  let anchored;
  for (const [name, part] of namedParts(root)) {
    if (open.has(name)) part.dispatchEvent(new Event("unfold"));
    if (name === focus) part.focus({ preventScroll: true });
    if (name === anchor?.name) anchored = part;
  }
  scrollTo(0, anchored ? scrollY + anchored.getBoundingClientRect().top - anchor.top : top);
}

/** Fills `root` afresh, with the reader's place kept. */
function refill(root, ...children) {
  if (!root.isConnected) return fill(root, children);
  const place = placeIn(root);
  restorePlace(fill(root, children), place);
  return root;
}

/**
 * Shows the page of this address in `root`, and returns the address that it came from.
 * Open sections stay open. The rest is restored when the reader stays or goes back, and not when
 * a link leads on to a page that was seen before.
 */
function showPage(root, node, at) {
  const from = shownAt;
  if (from) keptPlaces.set(pageKey(from), placeIn(root));
  const isReturn =
    from &&
    (history.state?.isSeen || pageKey(from) === pageKey(at) || TAB_OF[from.view] === at.view);
  const kept = keptPlaces.get(pageKey(at));
  const fresh = { top: 0, open: kept?.open ?? new Set(), focus: null };
  const hasOwnFocus =
    nav.contains(document.activeElement) && document.activeElement.matches("select");
  const place = (isReturn && kept) || fresh;
  restorePlace(fill(root, node), hasOwnFocus ? { ...place, focus: null } : place);
  history.replaceState({ isSeen: true }, "");
  shownAt = at;
  return from;
}

history.scrollRestoration = "manual";
