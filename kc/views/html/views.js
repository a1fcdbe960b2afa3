// What is in sight: the loop, its tab, a mesh's cycle, a graph's scale, and where each pane has scrolled to.

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const isShown = (element) => element.getClientRects().length > 0;

const PLAY_INTERVAL = 800; // milliseconds
const ZOOM_STEP = 1.25;
const READABLE_SCALE = 0.9; // a graph opens no smaller than this
const LARGEST_SCALE = 2;

let view = one("[data-view]"); // the section that is showing
let tab = null; // the name of the panel that was last asked for, which holds for every loop
let player = null; // the timer of the mesh that is playing

function showView(name) {
  const wanted = one(`[data-view="${name}"]`);
  if (wanted !== view) {
    pause();
    view.hidden = true;
    view = wanted;
    view.hidden = false;
  }
  for (const entry of all("nav [data-show]")) {
    const isCurrent = entry.dataset.show === name;
    entry.setAttribute("aria-current", isCurrent);
    if (isCurrent) {
      entry.closest("details")?.setAttribute("open", "");
      reveal(entry, one("nav"));
    }
  }
  showTab(tab);
}

function showTab(name) {
  const panels = all("[data-panel]", view);
  const wanted = panels.find((panel) => panel.dataset.panel === name) ?? panels[0];
  for (const panel of panels) panel.hidden = panel !== wanted;
  for (const button of all("[data-tab]", view)) {
    button.setAttribute("aria-pressed", button.dataset.tab === wanted.dataset.panel);
  }
  const graph = wanted && one(".zoomable", wanted);
  if (graph && !graph.dataset.scale) openGraph(graph);
}

// Scroll one pane, and nothing around it, until an element is clear of its edges and of what sticks to them.
function reveal(element, pane = element.closest(".scroll")) {
  if (!pane || !isShown(element)) return;
  const [box, frame, style] = [element.getBoundingClientRect(), pane.getBoundingClientRect(), getComputedStyle(pane)];
  const top = frame.top + (parseFloat(style.scrollPaddingTop) || 0);
  const left = frame.left + (parseFloat(style.scrollPaddingLeft) || 0);
  const [bottom, right] = [frame.top + pane.clientHeight, frame.left + pane.clientWidth];
  if (box.top < top - 1 || box.bottom > bottom + 1) pane.scrollTop += (box.top + box.bottom - top - bottom) / 2;
  const fits = box.width <= right - left;
  if (fits && (box.left < left - 1 || box.right > right + 1)) {
    pane.scrollLeft += (box.left + box.right - left - right) / 2;
  }
}

// The mesh

function showCycle(cycle) {
  const layers = all(".cycle", view);
  const slider = one("input[type=range]", view);
  if (!slider) return;
  const now = (cycle + layers.length) % layers.length;
  layers.forEach((layer, number) => (layer.hidden = number !== now));
  slider.value = one("output", view).value = now;
}

function step(by) {
  showCycle(Number(one("input[type=range]", view).value) + by);
}

function play() {
  player = setInterval(step, PLAY_INTERVAL, 1);
  one("[data-play]", view).textContent = "pause";
}

function pause() {
  if (player === null) return;
  clearInterval(player);
  player = null;
  one("[data-play]", view).textContent = "play";
}

// The graph

function openGraph(graph) {
  const natural = one("svg", graph).viewBox.baseVal;
  setScale(graph, Math.min(1, Math.max(READABLE_SCALE, graph.clientWidth / natural.width)));
  graph.scrollTo(0, 0);
  const boxes = all("[data-box]", graph);
  const top = (box) => box.getBoundingClientRect().top;
  const critical = one("g.critical", graph)?.dataset.ends.split(" ")[0];
  const first = boxes[critical] ?? boxes.reduce((best, box) => (top(box) < top(best) ? box : best), boxes[0]);
  if (first) reveal(first);
}

function fittingScale(graph) {
  const natural = one("svg", graph).viewBox.baseVal;
  return Math.min(1, (graph.offsetWidth - 2) / natural.width, (graph.offsetHeight - 2) / natural.height);
}

function zoom(graph, how) {
  const scale = Number(graph.dataset.scale);
  setScale(graph, { in: scale * ZOOM_STEP, out: scale / ZOOM_STEP, fit: fittingScale(graph), actual: 1 }[how]);
}

// Scale a graph about a point of its pane, which by default is the middle.
function setScale(graph, wanted, x = graph.clientWidth / 2, y = graph.clientHeight / 2) {
  const picture = one("svg", graph);
  const scale = Math.min(LARGEST_SCALE, Math.max(wanted, fittingScale(graph)));
  const growth = scale / Number(graph.dataset.scale ?? 1);
  const [left, top] = [(graph.scrollLeft + x) * growth - x, (graph.scrollTop + y) * growth - y];
  graph.dataset.scale = scale;
  picture.style.width = `${picture.viewBox.baseVal.width * scale}px`;
  picture.style.height = `${picture.viewBox.baseVal.height * scale}px`;
  graph.scrollTo(left, top);
  keepAxisInSight(graph);
}

function keepAxisInSight(graph) {
  one(".axis", graph).setAttribute("transform", `translate(${graph.scrollLeft / graph.dataset.scale})`);
}

for (const graph of all(".zoomable")) {
  graph.addEventListener("scroll", () => keepAxisInSight(graph));
  graph.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // which a pinch on a touchpad sets too
    event.preventDefault();
    const frame = graph.getBoundingClientRect();
    const scale = graph.dataset.scale * Math.exp(-event.deltaY / 400);
    setScale(graph, scale, event.clientX - frame.left, event.clientY - frame.top);
  });
  graph.addEventListener("pointermove", (event) => {
    const isDragged = event.pointerType === "mouse" && event.buttons === 1 && event.target !== graph;
    if (isDragged) graph.scrollBy(-event.movementX, -event.movementY);
  });
}
