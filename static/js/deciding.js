// The decision form: its button names the verdict, and it knows when its gate has moved on.
const form = document.getElementById("deciding");

function follow() {
  const verdict = form.querySelector("[name=verdict]:checked");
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

// A browser takes a field behind the button that stays in view for visible. Scrolling waits for the end of a click, lest it select text.
function uncover({ target }) {
  if (!target.matches("textarea, select, input:not([type=radio], [type=checkbox])")) return;
  const [field, send] = [target, form.querySelector(".send")].map((each) => each?.getBoundingClientRect());
  if (send?.height && field.bottom > send.top && field.height < innerHeight / 2) target.scrollIntoView({ block: "nearest" });
}

if (form) {
  for (const name of ["click", "keyup"]) form.addEventListener(name, uncover);
  for (const name of ["change", "live:updated", "htmx:afterSwap"]) document.addEventListener(name, follow);
  form.addEventListener("key:chosen", ({ target }) => {
    const field = target.value === "edit" && form.querySelector("#edit :is(input:not([type=hidden]), select, textarea)");
    const next = field || (target.hasAttribute("data-needs-reason") ? form.elements.reason : target);
    next.focus();
    if (next.matches("input[type=text]")) next.select();
  });
  follow();
}
