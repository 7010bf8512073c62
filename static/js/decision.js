// The decision form: its button names the verdict, and it says when its gate has been edited or settled.
import { read, restore } from "./drafts.js";

const form = document.getElementById("deciding");
const chosen = () => form.querySelector("[name=verdict]:checked");
const TEXT = "textarea, select, input:not([type=radio], [type=checkbox])";

function follow() {
  const verdict = chosen();
  const button = form.querySelector("[data-send]");
  const state = document.getElementById("gate-state")?.dataset;
  const settled = Boolean(state) && state.status !== "open";
  if (button) {
    const ticked = document.querySelector(".batch") ? ` (${document.querySelectorAll("[name=gate]:checked").length})` : "";
    button.textContent = settled ? "This gate is settled" : (verdict?.dataset.words ?? "Send the decision") + ticked;
    button.classList.toggle("danger", verdict?.value === "abort");
    button.disabled = settled;
  }
  const need = verdict?.hasAttribute("data-needs-reason") ? "required" : "optional";
  form.querySelector("[data-reason-need]").textContent = verdict ? need : "";
  if (!state) return;
  document.getElementById("outdated").hidden = settled || state.version === form.elements.version.value;
  // A form that someone has begun to fill in stays, with what they typed.
  form.hidden = settled && !verdict && !form.elements.reason.value && !form.contains(document.activeElement);
}

// Scrolls a field out from behind the sticky send button, which a browser does not do by itself.
// It runs when a click has ended, because scrolling during one would select text.
function uncover({ target }) {
  if (!target.matches(TEXT)) return;
  const [field, send] = [target, form.querySelector(".send")].map((each) => each?.getBoundingClientRect());
  if (send?.height && field.bottom > send.top && field.height < innerHeight / 2) target.scrollIntoView({ block: "nearest" });
}

// Once a verdict is chosen, letters typed in the form are the reason, and never another verdict's key.
function typeReason(event) {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (!chosen() || target.matches(TEXT) || !/^\S$/u.test(key) || ctrlKey || metaKey || altKey) return;
  event.stopPropagation();
  form.elements.reason.focus();
}

// "Decide on the new version" draws the fields again. The changes go along, or else are shown so that none is lost.
function carryOver({ target }) {
  if (!target.closest("#outdated")) return;
  const draft = read(document.getElementById("edit"));
  const changes = document.querySelector("#changes .changes");
  target.addEventListener("htmx:afterOnLoad", () => {
    const left = document.getElementById("left-behind");
    left.hidden = restore(document.getElementById("edit"), draft);
    left.lastElementChild.replaceChildren(changes ?? "");
  }, { once: true });
}

// In a batch, the address says which gates are unticked, so that they stay out whichever way one comes back.
function rememberUnticked({ target }) {
  if (target.name !== "gate") return;
  const { id } = target.dataset;
  const marked = (address) => {
    const url = new URL(address);
    target.checked ? url.searchParams.delete("out", id) : url.searchParams.append("out", id);
    return url;
  };
  history.replaceState(history.state, "", marked(location.href));
  document.dispatchEvent(new Event("htmx:pushedIntoHistory"));
  for (const link of document.querySelectorAll("#sets a")) link.href = marked(link.href);
}

if (form) {
  for (const name of ["click", "keyup"]) form.addEventListener(name, uncover);
  for (const name of ["change", "live:updated", "htmx:afterSwap"]) document.addEventListener(name, follow);
  document.addEventListener("change", rememberUnticked);
  form.addEventListener("keydown", typeReason);
  form.addEventListener("htmx:beforeSend", carryOver);
  form.addEventListener("change", ({ target }) => {
    if (target.name === "verdict" && target.value === "edit") document.getElementById("edit")?.scrollIntoView({ block: "nearest" });
  });
  form.addEventListener("key:chosen", ({ target }) => {
    const field = target.value === "edit" && form.querySelector("#edit :is(input:not([type=hidden]), select, textarea)");
    const next = field || form.elements.reason;
    next.focus();
    if (next.matches("input[type=text], #edit textarea[rows='1']")) next.select();
  });
  follow();
}
