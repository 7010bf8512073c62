// The tab's one websocket. It says which page it shows, and is sent that page's regions whenever they differ.
import { morph } from "./morph.js";
import { wordTimes } from "./times.js";

const SIGNED_OUT = 4401;
const SILENCE = 25000;
const STATES = { live: "Live", lost: "Reconnecting", outage: "Database away", ended: "Signed out", off: "Reload to update" };
const token = document.querySelector("meta[name=csrf-token]").content;
const path = document.querySelector("meta[name=socket-path]").content; // empty if the server has no websocket
const light = document.getElementById("connection");
const main = document.getElementById("main");
const here = () => location.pathname + location.search;

const pending = new Map(); // by region: HTML that could not be applied in full yet
let socket, timer, shifted = 0, tries = 0;

function show(state) {
  if (light.dataset.state === state) return;
  light.dataset.state = state;
  light.textContent = STATES[state];
  document.getElementById("signed-out").hidden = state !== "ended";
}

function connect() {
  if (socket) {
    socket.onclose = socket.onmessage = null;
    socket.close();
  }
  socket = new WebSocket(location.origin.replace("http", "ws") + path);
  expect();
  socket.onopen = ({ target }) => target.send(here());
  const held = new Map(); // by region: the latest HTML that this socket was sent
  socket.onmessage = ({ data }) => {
    tries = 0;
    expect();
    receive(patched(JSON.parse(data), held));
  };
  socket.onclose = ({ code }) => {
    clearTimeout(timer);
    show(code === SIGNED_OUT ? "ended" : "lost");
    if (code !== SIGNED_OUT) timer = setTimeout(connect, Math.min(250 * 2 ** tries++, 4000) * (0.5 + Math.random()));
  };
}

// Reconnects after a silence, since a connection can break without closing, as when a laptop sleeps.
function expect() {
  clearTimeout(timer);
  timer = setTimeout(() => {
    show("lost");
    connect();
  }, SILENCE);
}

// A region that was sent before comes as a list: new text, and runs of the old HTML's pieces.
function patched(message, held) {
  for (const [key, sent] of Object.entries(message)) {
    if (!key.startsWith("#")) continue;
    if (Array.isArray(sent)) {
      const pieces = held.get(key).split(/(?=<(?:tr|li)[ >])/);
      message[key] = sent.flatMap((part) => (Array.isArray(part) ? pieces.slice(...part) : part)).join("");
    }
    held.set(key, message[key]);
  }
  return message;
}

function receive(message) {
  if (message.url !== here()) return;
  for (const [key, html] of Object.entries(message)) if (key.startsWith("#")) pending.set(key.slice(1), html);
  apply();
  if (message.state) show(message.state);
  const others = document.getElementById("others");
  if (others && message.others) {
    others.hidden = !message.others.length;
    others.lastElementChild.textContent = `Also looking: ${message.others.join(", ")}`;
  }
}

function apply() {
  if (!pending.size) return;
  const selection = getSelection();
  const row = document.querySelector("[data-rows] > :hover");
  const top = row?.getBoundingClientRect().top;
  for (const [id, html] of pending) {
    const region = document.getElementById(id);
    if (region && !selection.isCollapsed && selection.containsNode(region, true)) continue;
    if (!region || morph(region, parse(html))) pending.delete(id);
    if (region) htmx.process(region);
  }
  if (row?.isConnected) steady(row, top);
  document.dispatchEvent(new Event("live:updated"));
}

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  for (const input of template.content.querySelectorAll("[name=csrfmiddlewaretoken]")) input.value = token;
  wordTimes(template.content);
  return template.content;
}

// Something above the row under the pointer has grown or gone: keep the row where it is.
function steady(row, top) {
  const moved = () => row.getBoundingClientRect().top - top;
  if (Math.abs(moved()) < 1) return;
  scrollBy(0, moved());
  if (moved() > 1) {
    main.style.minHeight = `${scrollY + innerHeight + moved()}px`;
    scrollBy(0, moved());
  } else if (moved() < -1) {
    shifted -= moved();
    main.style.paddingTop = `${shifted}px`;
  }
}

function catchUp() {
  if (main.style.length && !document.querySelector("[data-rows]:hover")) {
    main.style.minHeight = main.style.paddingTop = "";
    shifted = 0;
  }
  apply();
}

const soon = () => setTimeout(catchUp);
document.addEventListener("selectionchange", soon);
for (const name of ["pointerout", "focusout"]) {
  document.addEventListener(name, ({ target, relatedTarget }) => {
    const list = target.closest?.("[data-rows]");
    if (list && !list.contains(relatedTarget)) soon();
  });
}
document.addEventListener("htmx:pushedIntoHistory", () => {
  pending.clear();
  if (socket?.readyState === WebSocket.OPEN) socket.send(here());
});
for (const name of ["online", "focus"]) addEventListener(name, () => socket?.readyState === WebSocket.CLOSED && connect());
if (path) connect();
else show("off");
