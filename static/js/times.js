// Times are worded here, so that a page's HTML does not change as the clock runs.
const ahead = Date.parse(document.querySelector("meta[name=server-time]").content) - Date.now();
const skew = Math.abs(ahead) > 5000 ? ahead : 0;
const full = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

function span(seconds) {
  if (seconds < 60) return `${Math.floor(seconds)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

function words(moment, form) {
  const ago = (Date.now() + skew - moment) / 1000;
  if (form === "exact") return exact.format(moment);
  if (form === "span") return span(Math.abs(ago));
  if (ago > -1 && ago < 5) return "just now";
  return ago > 0 ? `${span(ago)} ago` : `in ${span(-ago)}`;
}

export function wordTimes(root) {
  const selection = getSelection();
  for (const time of root.querySelectorAll("time[data-form]")) {
    const moment = Date.parse(time.dateTime);
    const text = words(moment, time.dataset.form);
    const selected = !selection.isCollapsed && selection.containsNode(time, true);
    if (time.textContent !== text && !selected) time.textContent = text;
    time.title ||= full.format(moment);
  }
}

wordTimes(document);
setInterval(() => document.hidden || wordTimes(document), 1000);
document.addEventListener("htmx:afterSwap", () => wordTimes(document));
