// Each group of items is one stop for the Tab key. Within it, left and right move in reading order, and up
// and down move by rows. The focus marks as the pointer does.

const NEIGHBOURS = 300; // in a longer group, which is in reading order anyway, only these are measured

for (const group of all("[data-group]")) {
  group.tabIndex = 0;
  group.setAttribute("role", "group");
  group.setAttribute("aria-label", group.dataset.group);
  group.addEventListener("focus", () => {
    if (group.matches(":focus-visible")) focusItem(entryOf(group));
  });
  // While an item has the focus its group is no stop, or Shift+Tab would only come back in.
  group.addEventListener("focusin", (event) => (group.tabIndex = event.target === group ? 0 : -1));
  group.addEventListener("focusout", () => (group.tabIndex = 0));
  group.addEventListener("keydown", (event) => pressInGroup(group, event));
}

// Return the item at which the focus enters a group: the marked one, or else the first in sight.
function entryOf(group) {
  const marked = [...all(".lead", group), ...all(".lit", group), ...all(".near", group)].find(isShown);
  const frame = group.getBoundingClientRect();
  const items = all(ITEMS, group).filter(isShown);
  return marked ?? items.find((item) => item.getBoundingClientRect().top >= frame.top) ?? items[0];
}

function focusItem(item) {
  if (!item) return;
  item.setAttribute("tabindex", -1);
  item.focus({ preventScroll: true });
  reveal(item);
  if (isPinned) return;
  setMark(item);
  chosenView = view.dataset.view;
}

function pressInGroup(group, event) {
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  const item = event.target.closest(ITEMS);
  const isMesh = one("input[type=range]", group.parentElement) && group.dataset.group === "mesh";
  if (item && ["Enter", " "].includes(event.key)) {
    togglePin(item);
  } else if (isMesh && ["PageUp", "PageDown"].includes(event.key)) {
    pause();
    step(event.key === "PageUp" ? -1 : 1);
    group.focus(); // which keeps the keys, should the new cycle be empty
    focusItem(entryOf(group));
  } else if (/^(Arrow|Home$|End$)/.test(event.key)) {
    focusItem(item ? neighbourOf(item, group, event.key) : entryOf(group));
  } else {
    return;
  }
  event.preventDefault();
}

function neighbourOf(item, group, key) {
  let items = all(ITEMS, group);
  if ([source, assembly].includes(group)) {
    const at = { Home: 0, End: items.length }[key] ?? items.indexOf(item);
    items = items.slice(Math.max(0, at - NEIGHBOURS), at + NEIGHBOURS);
  }
  const placed = items.filter(isShown).map((each) => {
    const box = each.getBoundingClientRect();
    return { item: each, x: (box.left + box.right) / 2, y: Math.round(box.top) };
  });
  placed.sort((a, b) => a.y - b.y || a.x - b.x);
  const at = placed.findIndex((each) => each.item === item);
  const inOrder = { Home: 0, End: placed.length - 1, ArrowLeft: at - 1, ArrowRight: at + 1 };
  if (key in inOrder) return placed[inOrder[key]]?.item;

  const here = placed[at];
  const beyond = key === "ArrowDown" ? placed.slice(at) : placed.slice(0, at).reverse();
  const row = beyond.find((each) => each.y !== here.y)?.y;
  const distance = (each) => Math.abs(each.x - here.x);
  return beyond.filter((each) => each.y === row).sort((a, b) => distance(a) - distance(b))[0]?.item;
}
