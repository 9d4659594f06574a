// The tree of cells for one stage. A cell is a node or a group of nodes, and an open one shows panes of more cells.

const data = JSON.parse(document.getElementById("data").textContent);

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const numbersIn = (item) => (Array.isArray(item) ? item[1].flatMap(numbersIn) : [item]);
const canOpen = (cell) => Boolean(cell.items || cell.bodies);

// `scope` is one appearance of a graph: its nodes, and the cell of each.
function makePane(scope, items, parent, caption = "") {
  const cells = items.map((item) => {
    const shared = { scope, parent, numbers: numbersIn(item), open: false };
    if (!Array.isArray(item)) return (scope.cells[item] = { detail: "", ...scope.nodes[item], ...shared });
    const all = (field) => [...new Set(shared.numbers.flatMap((n) => scope.nodes[n][field] ?? []))];
    const [lines, calls] = [all("lines"), all("calls")];
    const detail = counted(shared.numbers.length, "node") + (calls.length === 1 ? ` of ${calls[0]}` : "");
    const group = { kind: "group", label: item[0], detail, lines, calls, items: item[1], ...shared };
    group.panes = [makePane(scope, group.items, group)];
    return group;
  });
  return { cells, caption };
}

function paneOfGraph(number, parent, caption) {
  const { nodes, items } = data.graphs[number];
  return makePane({ nodes, cells: [] }, items, parent, caption);
}

function panesOf(cell) {
  return (cell.panes ??= (cell.bodies ?? []).map(([caption, graph]) => paneOfGraph(graph, cell, caption)));
}

function* cellsBelow(pane, isEntered, cellsOf = (each) => each.cells) {
  for (const cell of cellsOf(pane)) {
    yield cell;
    if (isEntered(cell)) for (const inner of panesOf(cell)) yield* cellsBelow(inner, isEntered, cellsOf);
  }
}

// The cell itself if it can be seen, or else the outermost folded cell that holds it.
function shownAs(cell) {
  let shown = cell;
  for (let outer = cell.parent; outer; outer = outer.parent) if (!outer.open) shown = outer;
  return shown;
}
