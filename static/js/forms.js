// Forms are sent by htmx and stay on the page when refused, so nothing typed is lost.
let errors = 0;

function clear(root) {
  for (const old of root.querySelectorAll(".refusal, .field-error")) old.remove();
  for (const input of root.querySelectorAll("[aria-invalid]")) {
    input.removeAttribute("aria-invalid");
    input.removeAttribute("aria-describedby");
  }
}

// The field at this path, or the nearest that holds it.
function fieldAt(form, path) {
  const fields = [...form.querySelectorAll("[data-path]")];
  for (const parts = path.split("."); path && parts.length; parts.pop()) {
    const found = fields.find((field) => field.dataset.path === parts.join("."));
    if (found) return found;
  }
}

function refuse(source, notice, { quietly = false } = {}) {
  const form = source.closest("form");
  if (!form) {
    document.getElementById("toasts").append(notice);
    setTimeout(() => notice.remove(), 10000);
    return;
  }
  clear(form);
  const field = fieldAt(form, notice.dataset.field ?? "");
  for (let fold = field?.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  if (!field?.checkVisibility()) {
    const buttons = [...form.querySelectorAll(".actions")].findLast((row) => row.checkVisibility());
    buttons ? buttons.before(notice) : form.append(notice);
    if (!quietly) notice.scrollIntoView({ block: "nearest" });
    return;
  }
  const error = Object.assign(document.createElement("span"), { className: "field-error", id: `error-${++errors}` });
  error.role = "alert";
  error.textContent = field.dataset.path === notice.dataset.field ? notice.dataset.beside : notice.textContent;
  field.append(error);
  const input = field.querySelector("input:not([type=hidden]), select, textarea");
  input?.setAttribute("aria-invalid", "true");
  input?.setAttribute("aria-describedby", error.id);
  if (!quietly) input?.focus();
}

document.addEventListener("htmx:afterRequest", ({ detail: { xhr, elt, successful } }) => {
  const quietly = elt.hasAttribute("data-preview");
  if (xhr.getResponseHeader("Holdshort-Refused")) {
    const template = document.createElement("template");
    template.innerHTML = xhr.responseText;
    if (quietly) elt.replaceChildren();
    refuse(elt, template.content.firstElementChild, { quietly });
  } else if (successful && elt.closest("form")) {
    clear(elt.closest("form"));
  }
});

for (const name of ["htmx:sendError", "htmx:responseError"]) {
  document.addEventListener(name, ({ detail: { elt, xhr } }) => {
    const notice = Object.assign(document.createElement("p"), { className: "notice bad refusal", role: "alert" });
    notice.textContent =
      xhr.status === 413
        ? "This is more than one request may hold (HOLDSHORT_MAX_REQUEST_BYTES). Make it shorter."
        : "The server did not answer. What you typed is still here: try again in a moment.";
    refuse(elt, notice, { quietly: elt.hasAttribute("data-preview") });
  });
}

// Rows that are selected: `name="id"` checkboxes, which forms take along with `data-selected`.
const picked = () => [...document.querySelectorAll("input[name=id]:checked")];

function countPicked() {
  for (const count of document.querySelectorAll("[data-picked]")) count.textContent = picked().length;
}

document.addEventListener("live:updated", countPicked);
document.addEventListener("change", ({ target }) => {
  if (target.matches("[data-pick-all]")) {
    for (const box of document.querySelectorAll("input[name=id][type=checkbox]")) box.checked = target.checked;
  }
  if (target.matches("form[data-filters] :is(select, [type=checkbox])")) target.form.requestSubmit();
  countPicked();
});
let lastPicked;
document.addEventListener("click", ({ target, shiftKey }) => {
  if (!target.matches("input[name=id][type=checkbox]")) return;
  const boxes = [...document.querySelectorAll("input[name=id][type=checkbox]")];
  const ends = [boxes.indexOf(lastPicked), boxes.indexOf(target)];
  if (shiftKey && ends[0] >= 0) for (const box of boxes.slice(Math.min(...ends), Math.max(...ends) + 1)) box.checked = target.checked;
  lastPicked = target;
});
document.addEventListener("htmx:configRequest", ({ detail: { elt, formData } }) => {
  if (elt.querySelector("[data-picked]")) for (const box of picked()) formData.append("id", box.value);
});

// Typed forms: lists grow and shrink, and to type in an optional field is to give it a value.
let added = 0;

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-add], [data-remove]");
  if (!button) return;
  const list = button.closest(".group");
  if (button.matches("[data-add]")) {
    const blank = list.querySelector(":scope > template");
    blank.insertAdjacentHTML("beforebegin", blank.innerHTML.replaceAll(blank.dataset.key, `new${++added}`));
    blank.previousElementSibling.querySelector("input:not([type=hidden]), select, textarea")?.focus();
  } else {
    button.closest(".item").remove();
    list.querySelector(":scope > [data-add]").focus();
  }
  renumber(list);
  list.dispatchEvent(new Event("input", { bubbles: true }));
});

// The server names a field by its place in the value that was sent.
function renumber(list) {
  const path = list.closest("[data-path]").dataset.path;
  list.querySelectorAll(":scope > .item").forEach((item, place) => {
    const fields = [...item.querySelectorAll("[data-path]")];
    const before = fields[0].dataset.path;
    for (const field of fields) field.dataset.path = `${path}.${place}${field.dataset.path.slice(before.length)}`;
  });
}

document.addEventListener("input", ({ target }) => {
  const none = target.closest(".optional")?.querySelector(":scope > .check input");
  if (none && none !== target && !target.matches(".group")) none.checked = false;
}, true);

// A preview that is answered after the form was sent would wipe out the reason why it was refused.
let sent = false;
for (const name of ["input", "click"]) document.addEventListener(name, () => (sent = false), true);
document.addEventListener("submit", ({ target }) => {
  sent = true;
  for (const preview of target.querySelectorAll("[data-preview]")) preview.dataset.stale = "";
}, true);
document.addEventListener("htmx:beforeRequest", (event) => {
  if (!event.target.matches("[data-preview]")) return;
  if (sent) event.preventDefault();
  else delete event.target.dataset.stale;
});
document.addEventListener("htmx:afterRequest", (event) => event.target.matches("[data-stale]") && event.stopPropagation(), true);
