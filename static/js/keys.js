// The keyboard. A page offers a key by putting `data-key` on a link, a button or a box. The last that shows wins.
// `j` and `k` stop at each row's `.row-link`, or at its `data-stop`.
const PLACES = { o: "Overview", i: "Inbox", r: "Runs", a: "Audit" };
const switched = document.getElementById("single-keys");
let going = false;

switched.checked = localStorage.getItem("holdshort-keys") !== "off";
switched.addEventListener("change", () => localStorage.setItem("holdshort-keys", switched.checked ? "on" : "off"));

function move(by) {
  const links = [...document.querySelectorAll("[data-rows] :is(.row-link, [data-stop])")].filter((link) => link.checkVisibility());
  const row = document.activeElement.closest("[data-rows] > *");
  const at = links.findIndex((link) => (row ? row.contains(link) : link.hasAttribute("aria-current")));
  links[at < 0 ? 0 : at + by]?.focus();
  return links.length > 0;
}

function press(key, target) {
  if (going) {
    going = false;
    if (key in PLACES) document.querySelector(`[data-section=${PLACES[key]}]`).click();
    return true;
  }
  const offered = [...document.querySelectorAll(`[data-key="${CSS.escape(key)}"]:not(:disabled)`)].findLast((each) => each.checkVisibility());
  if (offered) {
    offered.click();
    offered.dispatchEvent(new Event("key:chosen", { bubbles: true }));
    return true;
  }
  if (key === "j" || key === "k") return move(key === "j" ? 1 : -1);
  if (key === " " && target.matches(".row-link")) target.closest("[data-rows] > *").querySelector(".pick input")?.click();
  else if (key === "g") going = true;
  else if (key === "/") (document.querySelector("main input[type=search]") ?? document.getElementById("search")).select();
  else if (key === "?") document.getElementById("help").showModal();
  else return false;
  return true;
}

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  const typing = target.matches("textarea, select, input:not([type=checkbox], [type=radio])");
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    // A key that is held down must not go on to decide the next gate, unread.
    if (event.repeat) return;
    // An open dialog covers the page's own form, even if the dialog has none.
    const dialog = document.querySelector("dialog[open]");
    const form = dialog ? dialog.querySelector("form") : (target.closest("form") ?? document.querySelector("form.main-form"));
    [...(form?.querySelectorAll("button:not([type=button])") ?? [])].findLast((button) => button.checkVisibility())?.click();
  } else if (document.querySelector("dialog[open]") || event.ctrlKey || event.metaKey || event.altKey) {
    return;
  } else if (typing) {
    if (key === "Escape") target.blur();
  } else if (switched.checked && press(key, target)) {
    event.preventDefault();
  }
});
