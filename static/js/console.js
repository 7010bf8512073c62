// What every page runs.
import "./drafts.js";
import "./forms.js";
import "./keys.js";
import "./live.js";
import "./notifications.js";

const remember = (name, value) => {
  document.cookie = `holdshort_${name}=${encodeURIComponent(value)}; path=/; max-age=31536000; samesite=lax`;
};
remember("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

document.addEventListener("click", ({ target }) => {
  const opener = target.closest("[data-opens]");
  if (opener) document.getElementById(opener.dataset.opens).showModal();
  // Live updates change the button's event name, but never the dialog's field.
  if (opener?.dataset.event) document.querySelector("#event [name=name]").value = opener.dataset.event;
  target.closest("[data-closes]")?.closest("dialog").close();
  if (target.closest("[data-theme-switch]")) {
    const page = document.documentElement.dataset;
    const dark = page.theme ? page.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    page.theme = dark ? "light" : "dark";
    remember("theme", page.theme);
  }
});

// A tab in the background still says how many gates are open.
const title = document.title;
function countInTitle() {
  const open = document.querySelector("#open-gates .count")?.firstChild.textContent;
  document.title = open ? `(${open}) ${title}` : title;
}
document.addEventListener("live:updated", countInTitle);
countInTitle();

for (const toast of document.querySelectorAll(".toast.success")) setTimeout(() => toast.remove(), 6000);
for (const current of document.querySelectorAll(".side nav [aria-current], .tabs [aria-current]")) {
  const strip = current.closest("nav");
  strip.scrollLeft = current.getBoundingClientRect().right - strip.getBoundingClientRect().right + 48;
}
