"use strict";

// Pointing at an operation lights it wherever it is shown, and outlines the rest of its source line.
document.addEventListener("mouseover", (event) => {
  const target = event.target.closest("[data-op], [data-line]");
  for (const element of document.querySelectorAll(".lit, .near")) element.classList.remove("lit", "near");
  if (!target) return;
  for (const [key, style] of [["line", "near"], ["op", "lit"]]) {
    const value = target.dataset[key];
    if (value === undefined) continue;
    for (const element of document.querySelectorAll(`[data-${key}="${value}"]`)) element.classList.add(style);
  }
  for (const pane of document.querySelectorAll(".code")) {
    const found = pane.querySelector(".lit") ?? pane.querySelector(".near");
    if (!found || pane.contains(target)) continue;
    const top = found.offsetTop - pane.scrollTop;
    if (top < 0 || top > pane.clientHeight - 20) pane.scrollTop = found.offsetTop - pane.clientHeight / 3;
  }
});

for (const mesh of document.querySelectorAll(".mesh")) {
  const cycles = mesh.querySelectorAll(".cycle");
  let now = 0;
  let timer = null;
  const step = (by) => {
    cycles[now].classList.remove("now");
    now = (now + by + cycles.length) % cycles.length;
    cycles[now].classList.add("now");
    mesh.querySelector("output").value = now;
  };
  for (const button of mesh.querySelectorAll("[data-step]")) {
    button.addEventListener("click", () => step(Number(button.dataset.step)));
  }
  mesh.querySelector("[data-play]").addEventListener("click", (event) => {
    timer = timer === null ? setInterval(step, 800, 1) : (clearInterval(timer), null);
    event.target.textContent = timer === null ? "play" : "pause";
  });
}
