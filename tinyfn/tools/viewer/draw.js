// Draws cells and edges that have been laid out. Text from the data enters the drawing only as text nodes.

const byId = (id) => document.getElementById(id);
const canvas = byId("canvas"), scene = byId("scene");
const cellOfBox = new WeakMap();

function shape(parent, tag, attributes, text = "") {
  const made = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function drawPane(parent, pane) {
  for (const cell of pane.cells) cell.paths = [];
  for (const edge of pane.edges) {
    const path = shape(parent, "path", { class: edge.far || edge.crosses ? "edge faint" : "edge", d: edge.path });
    for (const end of [edge.from, edge.to]) end.paths.push(path);
  }
  for (const cell of pane.cells) drawCell(parent, cell);
}

function drawCell(parent, cell) {
  const box = (cell.box = shape(parent, "g", {
    class: `cell ${cell.kind}${cell.open ? " open" : ""}`, transform: `translate(${cell.x} ${cell.y})`,
    role: "treeitem", "aria-label": cell.label, ...(canOpen(cell) && { "aria-expanded": cell.open }),
  }));
  cellOfBox.set(box, cell);
  const x = PAD + (canOpen(cell) ? TOGGLE - 2 : 0);
  shape(box, "rect", { width: cell.width, height: cell.height });
  shape(box, "text", { x, y: 17 }, clipped(cell.label, MOST_CHARACTERS / 2)); // A pytree's names differ at their ends.
  shape(box, "text", { x, y: 32, class: "detail" }, clipped(cell.detail));
  if (!canOpen(cell)) return;
  const button = shape(box, "g", { class: "toggle", transform: `translate(17 ${HEAD / 2})` });
  shape(button, "circle", { r: 9 });
  shape(button, "path", { d: cell.open ? "M-4 0h8" : "M-4 0h8M0 -4v8" });
  for (const pane of cell.open ? cell.panes : []) {
    const inner = shape(box, "g", { transform: `translate(${pane.x} ${pane.y})` });
    if (pane.caption) shape(inner, "text", { y: -7, class: "detail" }, pane.caption);
    drawPane(inner, pane);
  }
}

// Marks the selected cell, which may be null, and its edges. To a screen reader it is the focus inside the canvas.
function drawSelection(cell) {
  for (const each of scene.querySelectorAll(".selected, .lit")) each.classList.remove("selected", "lit");
  byId("selected")?.removeAttribute("id");
  canvas.setAttribute("aria-activedescendant", cell ? "selected" : "");
  if (!cell) return;
  cell.box.id = "selected";
  cell.box.classList.add("selected");
  for (const path of cell.paths) path.classList.add("lit");
}
