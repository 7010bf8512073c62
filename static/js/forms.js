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

export function warn(source, text) {
  const notice = Object.assign(document.createElement("p"), { className: "notice bad refusal", role: "alert", textContent: text });
  refuse(source, notice, { quietly: source.hasAttribute("data-preview") });
}

export const toast = (text) => warn(document.body, text);

function failure(status) {
  if (status === 413) return "This is more than one request may hold (HOLDSHORT_MAX_REQUEST_BYTES). Make it shorter.";
  if ([0, 502, 503, 504].includes(status)) return "The server did not answer. What you typed is still here: try again in a moment.";
  return `The server answered with error ${status}. What you typed is still here. If this happens again, the server's log has the cause.`;
}

for (const name of ["htmx:sendError", "htmx:responseError"]) {
  document.addEventListener(name, ({ detail: { elt, xhr } }) => warn(elt, failure(xhr.status)));
}

// Selected rows are ticked `name="id"` checkboxes. A form that contains a `data-picked` counter sends them too.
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

// Signing in again, in any tab, changes the token.
function renewTokens() {
  const name = document.querySelector("meta[name=csrf-token]").dataset.cookie;
  const token = document.cookie.split("; ").find((cookie) => cookie.startsWith(`${name}=`))?.slice(name.length + 1);
  if (token) for (const input of document.querySelectorAll("[name=csrfmiddlewaretoken]")) input.value = token;
}
for (const name of ["submit", "htmx:confirm"]) document.addEventListener(name, renewTokens, true);
