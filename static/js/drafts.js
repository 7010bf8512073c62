// Keeps what was typed into a page's main form across Back, Forward and a hand-over: all of it, or none.
// A draft holds only the fields that were changed. It is kept in the tab, until the form is sent or the page reloaded.
import { toast } from "./forms.js";
import { addItem, itemsOf, keyOf, renumber } from "./lists.js";
import { refresh } from "./previews.js";

const CONTROLS = ":is(input, select, textarea)[name]:not([data-preview] *, [name=csrfmiddlewaretoken], [data-fresh])";
const ticks = (control) => control.type === "checkbox" || control.type === "radio";
const nameOf = (control) => (ticks(control) ? `${control.name}=${control.value}` : control.name);
const stateOf = (control) => (ticks(control) ? control.checked : control.value);
const typedInto = (root) => [...root.querySelectorAll(CONTROLS)].filter((control) => control.type !== "hidden");
const listsOf = (root) => [...root.querySelectorAll("[data-list]")];

function isChanged(control) {
  if (ticks(control)) return control.checked !== control.defaultChecked;
  if (control.matches("select")) return control.selectedIndex !== Math.max([...control.options].findIndex((each) => each.defaultSelected), 0);
  return control.value !== control.defaultValue.replace(/\r\n?/g, "\n");
}

// An item is known by its place, so a change within a list is only good for a list with the same items.
function storedAround(element) {
  const outer = element.parentElement.closest("[data-list]");
  return outer ? storedAround(outer) : element.dataset.stored;
}

export function read(root) {
  const lists = listsOf(root).map((list) => ({ list, keys: itemsOf(list).map(keyOf) }));
  const reshaped = lists.filter(({ list, keys }) => keys.length != list.dataset.length || keys.some((key, place) => key != place));
  return {
    lists: reshaped.map(({ list, keys }) => [list.dataset.list, keys, storedAround(list)]),
    fields: typedInto(root).filter(isChanged).map((control) => [nameOf(control), stateOf(control), storedAround(control)]),
  };
}

// Returns whether every part of the draft found its place.
function write(root, { lists, fields }) {
  for (const [name, keys, stored] of lists) {
    const list = listsOf(root).find((each) => each.dataset.list === name);
    if (!list?.querySelector(":scope > template") || storedAround(list) != stored) return false;
    for (const item of itemsOf(list)) if (!keys.includes(keyOf(item))) item.remove();
    for (const key of keys) if (!itemsOf(list).some((item) => keyOf(item) === key)) addItem(list, key);
    renumber(list);
  }
  const controls = new Map(typedInto(root).map((control) => [nameOf(control), control]));
  return fields.every(([name, state, stored]) => {
    const control = controls.get(name);
    if (!control || (control.disabled && state) || storedAround(control) != stored) return false;
    control[ticks(control) ? "checked" : "value"] = state;
    for (let fold = control.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
    return stateOf(control) === state;
  });
}

// Tries the draft on a copy first, so that one which does not fit leaves no trace. Returns whether it was restored.
export function restore(root, draft) {
  const copy = root.cloneNode(true);
  if (!write(copy, draft) || (draft.whole && draft.whole !== hashOf(copy))) return false;
  write(root, draft);
  root.dispatchEvent(new Event("change", { bubbles: true }));
  if (draft.lists.length || draft.fields.some(([name]) => !/^(reason$|verdict=(?!edit))/.test(name))) refresh(root.closest("form"));
  return true;
}

// Of every field, the hidden and untouched ones too: a draft is only good for the same version of the same values.
function hashOf(form) {
  const text = JSON.stringify([...form.querySelectorAll(CONTROLS)].map((control) => [nameOf(control), stateOf(control)]));
  return [...text].reduce((hash, letter) => Math.imul(hash ^ letter.codePointAt(0), 16777619), 2166136261) || 1;
}

const form = document.querySelector("form.main-form");
const key = () => `holdshort-draft ${document.querySelector(".who b").textContent} ${location.pathname} ${[...new URLSearchParams(location.search)].filter(([name]) => name !== "out")}`;
let done = false;

document.addEventListener("htmx:afterRequest", ({ target, detail: { xhr } }) => (done ||= target === form && Boolean(xhr.getResponseHeader("HX-Redirect"))));
document.querySelector(".account form").addEventListener("submit", () => {
  done = true;
  for (const name of Object.keys(sessionStorage)) if (name.startsWith("holdshort-")) sessionStorage.removeItem(name);
});

if (form) {
  addEventListener("pagehide", () => {
    const draft = read(form);
    sessionStorage.removeItem(key());
    if (!done && (draft.lists.length || draft.fields.length)) sessionStorage.setItem(key(), JSON.stringify({ ...draft, whole: hashOf(form) }));
  });
  document.addEventListener("DOMContentLoaded", () => {
    const { type } = performance.getEntriesByType("navigation")[0];
    const returned = type === "back_forward" || (type === "navigate" && document.referrer === location.href);
    const draft = returned && JSON.parse(sessionStorage.getItem(key()));
    if (draft && !restore(form, draft)) toast("What you had typed is gone, since the values behind this form have changed.");
  });
}

// Filters and selections describe the page that is shown, so a browser must not refill them with later choices.
for (const each of document.querySelectorAll("form[data-filters], input[name=id], input[name=gate]")) each.autocomplete = "off";
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) for (const filters of document.querySelectorAll("form[data-filters]")) filters.reset();
});
