// What the reader can do: choose a stage, select, fold, unfold and find. Each keeps the selection in view.

const MOST_UNFOLDED = 3000;
const stages = data.stages.map(({ name, graph }, n) => ({
  name, graph, size: data.graphs[graph].nodes.length, isUnchanged: graph === data.stages[n - 1]?.graph,
}));

const inReadingOrder = ({ cells }) => [...cells].sort((a, b) => a.y - b.y || a.x - b.x);
const visibleCells = () => [...cellsBelow(stage.pane, (cell) => cell.open, inReadingOrder)];
// What the reader is looking at. An empty stage has nothing.
const attended = () => stage.selected ?? nearestToMiddle(visibleCells());
const isUntouched = () => stage.view === stage.firstView && !stage.selected;

function draw() {
  layOut(stage.pane);
  scene.replaceChildren();
  drawPane(scene, stage.pane);
}

// `isMatch` accepts the lines that the panel should point out.
function select(cell, isMatch = never) {
  const panel = byId("panel");
  if (panel.contains(document.activeElement)) canvas.focus({ preventScroll: true });
  if (cell !== stage.selected) byId("found").value = "";
  drawSelection((stage.selected = cell));
  panel.replaceChildren(...(cell ? describeCell(cell, goTo, isMatch) : describeStage(stage)));
  panel.scrollTop = 0;
}

function goTo(cell, isMatch) {
  for (let outer = cell.parent; outer; outer = outer.parent) outer.open = true;
  draw();
  select(cell, isMatch);
  centre(cell);
}

// Selects the cell that is `step` further on. With no selection it starts from the middle of the view.
function selectNext(step) {
  const cells = visibleCells(), cell = stage.selected ? cells[cells.indexOf(stage.selected) + step] : attended();
  if (cell) select(cell);
  if (stage.selected) reveal(stage.selected);
}

// Runs `change`, which folds or unfolds cells. `anchor`, or the cell that now hides it, stays where it was.
function refold(anchor, change) {
  if (!anchor) return;
  const before = headingOf(anchor);
  change();
  draw();
  select(stage.selected && shownAs(stage.selected));
  const after = headingOf(shownAs(anchor));
  pan(before.x - after.x, before.y - after.y);
  reveal(shownAs(anchor));
}

function setOpen(cell, open = !cell?.open) {
  if (!cell || !canOpen(cell)) return;
  select(cell);
  refold(cell, () => (cell.open = open));
}

// Kernels come last: they open once nothing else is left to.
function unfoldLevel() {
  const visible = visibleCells(), closed = visible.filter((cell) => canOpen(cell) && !cell.open);
  const others = closed.filter((cell) => !cell.fused);
  let count = visible.length;
  refold(attended(), () => {
    for (const cell of others.length ? others : closed) {
      for (const pane of panesOf(cell)) count += pane.cells.length;
      cell.open = count <= MOST_UNFOLDED;
    }
  });
  fillCanvas();
}

function foldAll() {
  refold(attended(), () => [...cellsBelow(stage.pane, (cell) => cell.panes)].forEach((cell) => (cell.open = false)));
  fillCanvas();
}

// Goes to the next match, or with a `step` of -1 to the previous one.
function findNext(step) {
  const query = byId("search").value, { cells, isLine } = search(stage.pane, query);
  if (!cells.length) return (byId("found").value = query.trim() && "none");
  const at = cells.indexOf(stage.selected);
  const next = ((at < 0 && step < 0 ? 0 : at) + step + cells.length) % cells.length;
  goTo(cells[next], isLine);
  byId("found").value = `${next + 1} of ${cells.length}`;
}

// The stages' buttons are one stop for the Tab key, and the current one is kept in sight.
function showStage(chosen) {
  if (!chosen) return;
  const bar = byId("stages"), { button } = (stage = chosen);
  for (const each of stages) {
    each.button.setAttribute("aria-pressed", each === stage);
    each.button.tabIndex = each === stage ? 0 : -1;
  }
  if (bar.contains(document.activeElement)) button.focus({ preventScroll: true });
  bar.scrollLeft = button.offsetLeft - (bar.clientWidth - button.offsetWidth) / 2;
  byId("found").value = "";
  stage.pane ??= paneOfGraph(stage.graph, null);
  draw();
  select(stage.selected);
  isUntouched() ? showStart() : look({});
}

function showStart() {
  fit(visibleCells()[0]);
  stage.firstView = stage.view;
}

// A notebook lays the page out before it has its full size. So until the reader moves the view, it is fitted anew.
function followResize() {
  if (isUntouched()) showStart();
  else if (stage.selected) reveal(stage.selected);
}

document.title = byId("title").textContent = data.title;
for (const each of stages) {
  const properties = { className: each.isUnchanged ? "unchanged" : "", onclick: () => showStage(each) };
  const size = element("small", {}, `${each.size}`);
  each.button = element("button", properties, each.name, ...(each.isUnchanged ? [] : [size]));
  byId("stages").append(each.button);
}
showStage(stages[0]);
new ResizeObserver(followResize).observe(canvas.parentElement);
