// Makes a part of the page match new HTML by the smallest changes, leaving alone what the reader has done to it.
const READERS_OWN = new Set(["open", "checked", "selected", "aria-invalid", "aria-describedby"]);

// Not the properties, which on a form give its fields of those names.
const idOf = (node) => node.getAttribute?.("id") ?? "";
const nameOf = (node) => node.getAttribute?.("name") ?? node.getAttribute?.("data-attachment");
const alike = (old, fresh) => old.nodeName === fresh.nodeName && idOf(old) === idOf(fresh) && nameOf(old) === nameOf(fresh);

// Returns false if rows were left where they stand, so that the same HTML must be applied again later.
export function morph(parent, fresh) {
  if (parent.matches("[data-rows]") && parent.matches(":hover, :focus-within")) return morphInPlace(parent, fresh);
  let whole = true;
  const wanted = new Set([...fresh.children].map(idOf));
  const byId = new Map([...parent.children].filter(idOf).map((child) => [idOf(child), child]));
  for (const [id, child] of byId) if (!wanted.has(id)) child.remove();

  let place = parent.firstChild;
  for (const node of [...fresh.childNodes]) {
    while (place?.classList?.contains("refusal") || place?.classList?.contains("field-error")) place = place.nextSibling;
    const old = idOf(node) ? byId.get(idOf(node)) : following(place, node);
    if (old && alike(old, node)) {
      // What stands in the way goes, rather than `old` being moved: a moved element loses focus.
      while (place && place !== old && !idOf(place)) place = drop(place);
      if (place === old) place = place.nextSibling;
      else parent.insertBefore(old, place);
      whole = update(old, node) && whole;
    } else {
      parent.insertBefore(node, place);
    }
  }
  while (place) place = place.matches?.(".refusal, .field-error") ? place.nextSibling : drop(place);
  return whole;
}

function following(place, node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return place;
  while (place && !idOf(place) && !(alike(place, node) && place.classList[0] === node.classList[0])) place = place.nextSibling;
  return place;
}

function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// Under the pointer or the keyboard, no row moves: one that has left is struck out, and new ones join at the end.
function morphInPlace(list, fresh) {
  const rows = new Map([...fresh.children].map((row) => [idOf(row), row]));
  const order = [...rows.keys()].join();
  for (const old of list.children) {
    if (rows.has(idOf(old))) update(old, rows.get(idOf(old)));
    else old.classList.add("gone");
    rows.delete(idOf(old));
  }
  list.append(...rows.values());
  return order === [...list.children].map(idOf).join();
}

function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return true;
  }
  if (old.isEqualNode(fresh) || old.matches("dialog[open], textarea, [data-attachment]")) return true;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !READERS_OWN.has(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !READERS_OWN.has(name)) old.setAttribute(name, value);
  }
  return morph(old, fresh);
}
