// Binds the mouse and the keys to the page's actions. `CONTROLS`, in panel.js, is the help for them.

const DRAG_PIXELS = 4, PAN_PIXELS = 120, ZOOM_STEP = 1.25, MOST_WHEEL = 30;
const cellAt = (target) => cellOfBox.get(target.closest(".cell"));

// Capturing the pointer also keeps the end of a drag from clicking a cell.
let drag = null;
canvas.addEventListener("pointerdown", ({ clientX, clientY }) => (drag = { clientX, clientY, ...stage.view }));
canvas.addEventListener("pointermove", (event) => {
  if (!drag || !event.buttons) return;
  const [dx, dy] = [event.clientX - drag.clientX, event.clientY - drag.clientY];
  if (!(drag.hasMoved ||= Math.hypot(dx, dy) > DRAG_PIXELS)) return;
  canvas.setPointerCapture(event.pointerId);
  look({ x: drag.x + dx, y: drag.y + dy });
});
canvas.addEventListener("click", ({ target }) => {
  if (!drag?.hasMoved) (target.closest(".toggle") ? setOpen : select)(cellAt(target));
});
canvas.addEventListener("dblclick", ({ target }) => target.closest(".toggle") || setOpen(cellAt(target)));
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  if (!event.ctrlKey && !event.metaKey) return pan(-event.deltaX, -event.deltaY);
  const { left, top } = canvas.getBoundingClientRect();
  zoom(Math.exp(-clamped(event.deltaY, -MOST_WHEEL, MOST_WHEEL) / 100), event.clientX - left, event.clientY - top);
}, { passive: false });

byId("unfold").onclick = unfoldLevel;
byId("fold").onclick = foldAll;
byId("fit").onclick = () => fit(attended());
byId("search").oninput = () => (byId("found").value = "");

const focusGraph = () => canvas.focus({ preventScroll: true });

function focusSearch() {
  byId("search").focus();
  byId("search").select();
}

// An action that first moves the focus to the graph, so that Enter then acts on the selection.
const inGraph = (action) => () => {
  focusGraph();
  action();
};

function zoomAtSelection(factor) {
  zoom(factor);
  if (stage.selected) reveal(stage.selected);
}

const SEARCH_KEYS = { "Enter": () => findNext(1), "Shift+Enter": () => findNext(-1), "Escape": focusGraph };
// In the panel, the arrows scroll its text.
const PANEL_KEYS = { "/": focusSearch, "Escape": focusGraph };
const PAGE_KEYS = {
  ...PANEL_KEYS,
  "Escape": inGraph(() => select(null)),
  "ArrowLeft": () => showStage(stages[stages.indexOf(stage) - 1]),
  "ArrowRight": () => showStage(stages[stages.indexOf(stage) + 1]),
  "ArrowUp": inGraph(() => selectNext(-1)),
  "ArrowDown": inGraph(() => selectNext(1)),
  "Shift+ArrowLeft": () => pan(PAN_PIXELS, 0),
  "Shift+ArrowRight": () => pan(-PAN_PIXELS, 0),
  "Shift+ArrowUp": () => pan(0, PAN_PIXELS),
  "Shift+ArrowDown": () => pan(0, -PAN_PIXELS),
  "+": () => setOpen(stage.selected, true),
  "=": () => setOpen(stage.selected, true), // On many keyboards it is + without Shift.
  "-": () => setOpen(stage.selected, false),
  "i": () => zoomAtSelection(ZOOM_STEP),
  "o": () => zoomAtSelection(1 / ZOOM_STEP),
  "f": () => fit(attended()),
};
const GRAPH_KEYS = { ...PAGE_KEYS, "Enter": () => setOpen(stage.selected) };

function keysAt(target) {
  if (target === byId("search")) return SEARCH_KEYS;
  if (byId("panel").contains(target)) return PANEL_KEYS;
  return target.closest("button") ? PAGE_KEYS : GRAPH_KEYS;
}

document.addEventListener("keydown", (event) => {
  const { key, shiftKey, target } = event;
  const action = keysAt(target)[key.length === 1 ? key.toLowerCase() : `${shiftKey ? "Shift+" : ""}${key}`];
  if (!action || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  action();
});
