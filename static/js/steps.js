// Choosing a step swaps only its detail in, so the timeline keeps its place and the keyboard its row.
const narrow = matchMedia("(max-width: 1100px)");
const reveal = () => narrow.matches && document.getElementById("detail")?.scrollIntoView();

document.addEventListener("htmx:afterSwap", ({ detail: { requestConfig } }) => {
  const link = requestConfig.elt;
  if (!link.matches("#steps .row-link")) return;
  document.querySelector("#steps [aria-current]")?.removeAttribute("aria-current");
  link.setAttribute("aria-current", "true");
  reveal();
});

document.querySelector("#steps [aria-current]")?.scrollIntoView({ block: "nearest" });
if (document.querySelector("#steps [aria-current]")) reveal();
