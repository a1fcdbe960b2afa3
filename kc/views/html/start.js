// Connects the pointer and the buttons, and opens the page at its hottest loop's code.

// What a click on a button does, by the button's attribute.
const ACTIONS = {
  show: chooseView,
  pin: (line) => pin(sourceLine(line)),
  tab(name) {
    pause();
    showTab((tab = name));
    refreshSight();
  },
  step(by) {
    pause();
    step(Number(by));
  },
  play: () => (player === null ? play() : pause()),
  zoom(how) {
    zoom(one(".zoomable", view), how);
    const marked = one(".zoomable .lit", view);
    if (marked) reveal(marked);
  },
  pane(name) {
    const aside = one("aside");
    aside.dataset.open = aside.dataset.open === name ? "" : name;
    refreshSight();
  },
};

// Bring the mark into sight in a pane that has just appeared.
function refreshSight() {
  bringIntoSight();
  if (mark) reveal(mark.origin);
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  const item = event.target.closest(ITEMS);
  for (const [name, value] of Object.entries(button?.dataset ?? {})) ACTIONS[name](value);
  if (button?.id === "release") pin(null);
  if (item) togglePin(item);
});

// Only a real movement counts, so that a pane which scrolls under a resting pointer marks nothing.
document.addEventListener("pointermove", (event) => {
  const item = event.target.closest(ITEMS);
  if (item && item !== mark?.origin && !isPinned && !event.buttons) setMark(item);
});

for (const pane of all("aside, [data-panel] > .scroll")) {
  pane.addEventListener("pointerleave", () => isPinned || setMark(null));
}

document.addEventListener("input", (event) => {
  pause();
  showCycle(Number(event.target.value));
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") pin(null);
});

showView(chosenView);
scrollToCode("0", one(".called")?.parentElement.dataset.line);
if (one(".hottest")) reveal(one(".hottest"));
