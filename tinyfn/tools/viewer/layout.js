// The tree of boxes for one stage, and where each box goes.
// A cell is a node or a group of nodes. An open cell holds panes of cells, and dagre lays out each pane alone.

const data = JSON.parse(document.getElementById("data").textContent);

const HEAD = 40, PAD = 12, CAPTION = 18, TOGGLE = 24, CORNER = 18, CHARACTER = 7.3, MOST_CHARACTERS = 34;
// dagre adds a node for each rank that an edge crosses. So in a large pane, longer edges are plain arcs.
const FEW_CELLS = 20, LONGEST_ROUTED = 3;

const clipped = (text) => (text.length > MOST_CHARACTERS ? `${text.slice(0, MOST_CHARACTERS - 1)}…` : text);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const numbersIn = (item) => (Array.isArray(item) ? item[1].flatMap(numbersIn) : [item]);
const canOpen = (cell) => Boolean(cell.items || cell.bodies);

// `scope` is one appearance of a graph: its nodes, and the cell of each.
function makePane(scope, items, parent, caption = "") {
  const cells = items.map((item) => {
    const shared = { scope, parent, numbers: numbersIn(item), open: false };
    if (!Array.isArray(item)) return (scope.cells[item] = { detail: "", ...scope.nodes[item], ...shared });
    const lines = [...new Set(shared.numbers.flatMap((n) => scope.nodes[n].lines ?? []))];
    const detail = counted(shared.numbers.length, "node");
    const group = { kind: "group", label: item[0], detail, lines, items: item[1], ...shared };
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

function* cellsBelow(pane, isEntered) {
  for (const cell of pane.cells) {
    yield cell;
    if (isEntered(cell)) for (const inner of panesOf(cell)) yield* cellsBelow(inner, isEntered);
  }
}

// Cells are in topological order, so one pass gives each its rank.
function edgesOf({ cells }) {
  const owners = new Map(cells.flatMap((cell, place) => cell.numbers.map((n) => [n, place])));
  const edges = [], ranks = [], nearest = new Map();
  cells.forEach((cell, to) => {
    const sources = cell.numbers.flatMap((n) => cell.scope.nodes[n].sources ?? []).map((n) => owners.get(n));
    const others = [...new Set(sources)].filter((from) => from !== undefined && from !== to);
    ranks[to] = Math.max(0, ...others.map((from) => ranks[from] + 1));
    for (const from of others) {
      edges.push({ from, to, span: ranks[to] - ranks[from] });
      nearest.set(from, Math.min(nearest.get(from) ?? Infinity, ranks[to] - ranks[from]));
    }
  });
  for (const edge of edges) {
    edge.far = cells.length > FEW_CELLS && edge.span > Math.max(LONGEST_ROUTED, nearest.get(edge.from));
  }
  return edges;
}

function measure(cell) {
  const characters = Math.max(clipped(cell.label).length, clipped(cell.detail).length * (11 / 12));
  cell.width = characters * CHARACTER + 2 * PAD + (canOpen(cell) ? TOGGLE : 0);
  cell.height = HEAD;
  if (!cell.open) return;
  let x = PAD;
  for (const pane of panesOf(cell)) {
    layOut(pane);
    [pane.x, pane.y] = [x, HEAD + 4 + (pane.caption ? CAPTION : 0)];
    x += Math.max(pane.width, pane.caption.length * CHARACTER) + 2 * PAD;
    cell.height = Math.max(cell.height, pane.y + pane.height + PAD);
  }
  cell.width = Math.max(cell.width, x - PAD);
}

function layOut(pane) {
  const { cells } = pane;
  cells.forEach(measure);
  const sizes = cells.map((cell) => [cell.width, cell.height]).join();
  if (pane.sizes === sizes) return;
  Object.assign(pane, { sizes, edges: edgesOf(pane), width: 0, height: 0 });
  if (!cells.length) return;
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 16, edgesep: 12, ranksep: 26 });
  cells.forEach(({ width, height }, place) => graph.setNode(`${place}`, { width, height }));
  for (const edge of pane.edges) if (!edge.far) graph.setEdge(`${edge.from}`, `${edge.to}`, {});
  dagre.layout(graph);
  cells.forEach((cell, place) => {
    const { x, y } = graph.node(`${place}`);
    [cell.x, cell.y] = [x - cell.width / 2, y - cell.height / 2];
  });
  for (const edge of pane.edges) {
    const between = edge.far ? [] : graph.edge(`${edge.from}`, `${edge.to}`).points.slice(1, -1);
    edge.path = (edge.far ? arc : route)(cells[edge.from], cells[edge.to], between);
  }
  [pane.width, pane.height] = [graph.graph().width, graph.graph().height];
}

// From the bottom of one cell to the top of another, along dagre's points, with the corners rounded.
function route(from, to, between) {
  const towards = (cell, { x }) => {
    const middle = cell.x + cell.width / 2, reach = cell.width / 2 - PAD;
    return middle + Math.max(-reach, Math.min(reach, (x - middle) * 0.6));
  };
  const start = { x: towards(from, between[0]), y: from.y + from.height };
  const points = [start, ...between, { x: towards(to, between.at(-1)), y: to.y }];
  const near = (corner, other) => {
    const [dx, dy] = [other.x - corner.x, other.y - corner.y];
    const share = Math.min(0.5, CORNER / Math.hypot(dx, dy));
    return `${corner.x + dx * share} ${corner.y + dy * share}`;
  };
  const bends = between.map((p, n) => `L${near(p, points[n])}Q${p.x} ${p.y} ${near(p, points[n + 2])}`);
  return `M${start.x} ${start.y}${bends.join("")}L${points.at(-1).x} ${to.y}`;
}

function arc(from, to) {
  const [x0, y0] = [from.x + from.width, from.y + from.height - HEAD / 2];
  const [x1, y1] = [to.x + to.width, to.y + HEAD / 2];
  const bulge = Math.max(x0, x1) + 4 * Math.sqrt(Math.abs(y1 - y0));
  return `M${x0} ${y0}C${bulge} ${y0} ${bulge} ${y1} ${x1} ${y1}`;
}

// The corner of a cell, in the whole stage.
function cornerOf(cell) {
  if (!cell.parent) return { x: cell.x, y: cell.y };
  const outer = cornerOf(cell.parent), pane = cell.parent.panes.find((each) => each.cells.includes(cell));
  return { x: outer.x + pane.x + cell.x, y: outer.y + pane.y + cell.y };
}
