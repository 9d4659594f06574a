// Draws the current stage, and answers the mouse and the keys.

const MARGIN = 28, TOOLS_HEIGHT = 44, SMALLEST_READABLE = 0.7, DRAG_PIXELS = 4, MOST_UNFOLDED = 3000;
const byId = (id) => document.getElementById(id);
const canvas = byId("canvas"), scene = byId("scene");
const stages = data.stages.map(({ name, graph }, n) => ({
  name, graph, size: data.graphs[graph].nodes.length, isUnchanged: graph === data.stages[n - 1]?.graph,
}));
let stage; // It keeps its own pane, view and selection.

function shape(parent, tag, attributes, text = "") {
  const made = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function listen(target, type, action) {
  target.addEventListener(type, (event) => {
    event.stopPropagation();
    action(event);
  });
}

function drawPane(parent, pane) {
  for (const edge of pane.edges) {
    const path = shape(parent, "path", { class: edge.far ? "edge far" : "edge", d: edge.path });
    for (const end of [edge.from, edge.to]) (pane.cells[end].paths ??= []).push(path);
  }
  for (const cell of pane.cells) drawCell(parent, cell);
}

function drawCell(parent, cell) {
  const box = (cell.box = shape(parent, "g", {
    class: `cell ${cell.kind}${cell.open ? " open" : ""}`, transform: `translate(${cell.x} ${cell.y})`,
    tabindex: 0, "aria-label": cell.label,
  }));
  const x = PAD + (canOpen(cell) ? TOGGLE - 2 : 0);
  shape(box, "rect", { width: cell.width, height: cell.height });
  shape(box, "text", { x, y: 17 }, clipped(cell.label));
  shape(box, "text", { x, y: 32, class: "detail" }, clipped(cell.detail));
  listen(box, "click", () => select(cell));
  listen(box, "dblclick", () => toggle(cell));
  box.addEventListener("keydown", (event) => {
    if (event.target === box && event.key === "Enter") cell === stage.selected ? toggle(cell) : select(cell);
  });
  if (!canOpen(cell)) return;
  const button = shape(box, "g", { class: "toggle", transform: `translate(17 ${HEAD / 2})` });
  shape(button, "circle", { r: 9 });
  shape(button, "path", { d: cell.open ? "M-4 0h8" : "M-4 0h8M0 -4v8" });
  listen(button, "click", () => toggle(cell));
  for (const pane of cell.open ? cell.panes : []) {
    const inner = shape(box, "g", { transform: `translate(${pane.x} ${pane.y})` });
    if (pane.caption) shape(inner, "text", { y: -7, class: "detail" }, pane.caption);
    drawPane(inner, pane);
  }
}

const visibleCells = () => [...cellsBelow(stage.pane, (cell) => cell.open)];

function draw() {
  layOut(stage.pane);
  const visible = visibleCells();
  for (const cell of visible) cell.paths = [];
  scene.replaceChildren();
  drawPane(scene, stage.pane);
  select(visible.includes(stage.selected) ? stage.selected : null);
}

function select(cell) {
  stage.selected = cell;
  for (const each of scene.querySelectorAll(".selected, .lit")) each.classList.remove("selected", "lit");
  cell?.box.classList.add("selected");
  for (const path of cell?.paths ?? []) path.classList.add("lit");
  byId("panel").replaceChildren(...(cell ? describeCell(cell, goTo) : describeStage(stage)));
}

function look(changes) {
  const { x, y, scale } = (stage.view = { ...stage.view, ...changes });
  scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

// Shows all of the stage, or its start if that would take a scale below `smallest`.
function fit(smallest = 0) {
  const { width, height, cells } = stage.pane, room = canvas.clientHeight - TOOLS_HEIGHT;
  const whole = Math.min(1.2, (canvas.clientWidth - 2 * MARGIN) / width, (room - 2 * MARGIN) / height);
  const scale = Math.max(whole, smallest, 0.005);
  const top = cells.reduce((a, b) => (b.y < a.y ? b : a), cells[0]);
  const middle = top && width * scale > canvas.clientWidth ? top.x + top.width / 2 : width / 2;
  look({ scale, x: canvas.clientWidth / 2 - middle * scale, y: Math.max(MARGIN, (room - height * scale) / 2) });
}

// The cell's corner stays where it is, under the pointer.
function toggle(cell) {
  if (!canOpen(cell)) return;
  const before = cornerOf(cell), { x, y, scale } = stage.view;
  cell.open = !cell.open;
  stage.selected = cell;
  draw();
  const after = cornerOf(cell);
  look({ x: x + (before.x - after.x) * scale, y: y + (before.y - after.y) * scale });
  cell.box.focus({ preventScroll: true });
}

function goTo(cell) {
  for (let outer = cell.parent; outer; outer = outer.parent) outer.open = true;
  stage.selected = cell;
  draw();
  const { x, y } = cornerOf(cell), scale = Math.max(stage.view.scale, SMALLEST_READABLE);
  const middle = x + Math.min(cell.width / 2, 150);
  look({ scale, x: canvas.clientWidth / 2 - middle * scale, y: canvas.clientHeight / 2 - (y + HEAD / 2) * scale });
}

function showStage(chosen) {
  stage = chosen;
  stage.pane ??= paneOfGraph(stage.graph, null);
  for (const each of stages) each.button.setAttribute("aria-pressed", each === stage);
  byId("found").value = "";
  draw();
  stage.view ? look({}) : fit(SMALLEST_READABLE);
}

function findNext() {
  const wanted = byId("search").value.trim().toLowerCase();
  const linesIn = (cell) => (cell.lines ?? []).flatMap((n) => Object.values(data.lines[n]));
  const has = (cell) => [cell.label, cell.detail, ...linesIn(cell)].some((x) => x.toLowerCase().includes(wanted));
  const matches = wanted ? [...cellsBelow(stage.pane, canOpen)].filter((cell) => !cell.items && has(cell)) : [];
  const next = (matches.indexOf(stage.selected) + 1) % matches.length;
  byId("found").value = matches.length ? `${next + 1} of ${matches.length}` : "none";
  if (matches.length) goTo(matches[next]);
}

// Kernels come last: they open once nothing else is left to.
function unfoldLevel() {
  const visible = visibleCells(), closed = visible.filter((cell) => canOpen(cell) && !cell.open);
  const others = closed.filter((cell) => !cell.texts);
  let count = visible.length;
  for (const cell of others.length ? others : closed) {
    for (const pane of panesOf(cell)) count += pane.cells.length;
    cell.open = count <= MOST_UNFOLDED;
  }
  draw();
  fit(SMALLEST_READABLE);
}

function foldAll() {
  for (const cell of [...cellsBelow(stage.pane, (each) => each.panes)]) cell.open = false;
  draw();
  fit(SMALLEST_READABLE);
}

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
canvas.addEventListener("click", () => drag?.hasMoved || select(null));
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { x, y, scale } = stage.view;
  if (!event.ctrlKey && !event.metaKey) return look({ x: x - event.deltaX, y: y - event.deltaY });
  const { left, top } = canvas.getBoundingClientRect(), [px, py] = [event.clientX - left, event.clientY - top];
  const factor = Math.min(Math.exp(-Math.max(-30, Math.min(30, event.deltaY)) / 100), 4 / scale);
  look({ scale: scale * factor, x: px + (x - px) * factor, y: py + (y - py) * factor });
}, { passive: false });
document.addEventListener("keydown", ({ key, target }) => {
  if (target === byId("search")) return key === "Enter" && findNext();
  const next = stages[stages.indexOf(stage) + { ArrowLeft: -1, ArrowRight: 1 }[key]];
  if (next) showStage(next);
});
byId("unfold").onclick = unfoldLevel;
byId("fold").onclick = foldAll;
byId("fit").onclick = () => fit();

document.title = byId("title").textContent = data.title;
for (const each of stages) {
  const properties = { className: each.isUnchanged ? "unchanged" : "", onclick: () => showStage(each) };
  each.button = element("button", properties, each.name, element("small", {}, `${each.size}`));
  byId("stages").append(each.button);
}
showStage(stages[0]);
// A notebook may lay the page out before it has any room.
if (!canvas.clientWidth) window.addEventListener("resize", () => fit(SMALLEST_READABLE), { once: true });
