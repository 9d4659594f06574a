// Where each cell and edge goes. Each pane is laid out alone: dagre places each connected part of it, and the parts
// are then set in rows.

const HEAD = 40, PAD = 12, CAPTION = 18, TOGGLE = 24, CORNER = 18, CHARACTER = 7.3, MOST_CHARACTERS = 34;
const GAP_ACROSS = 16, GAP_DOWN = 26;
const WIDEST_ROW = 1000; // About what a laptop's window shows at the smallest scale that can be read.
// dagre adds a node for each rank that an edge crosses. So in a large pane, longer edges are plain arcs.
const FEW_CELLS = 20, LONGEST_ROUTED = 3;

// A long text loses its end, apart from the last `kept` characters.
function clipped(text, kept = 0) {
  if (text.length <= MOST_CHARACTERS) return text;
  return `${text.slice(0, MOST_CHARACTERS - kept - 1)}…${text.slice(text.length - kept)}`;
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
      edges.push({ from: cells[from], to: cell, span: ranks[to] - ranks[from] });
      nearest.set(cells[from], Math.min(nearest.get(cells[from]) ?? Infinity, ranks[to] - ranks[from]));
    }
  });
  for (const edge of edges) {
    edge.far = cells.length > FEW_CELLS && edge.span > Math.max(LONGEST_ROUTED, nearest.get(edge.from));
  }
  return edges;
}

function headingWidth(cell) {
  const characters = Math.max(clipped(cell.label).length, clipped(cell.detail).length * (11 / 12));
  return characters * CHARACTER + 2 * PAD + (canOpen(cell) ? TOGGLE : 0);
}

function measure(cell) {
  [cell.width, cell.height] = [headingWidth(cell), HEAD];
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
  pane.cells.forEach(measure);
  const sizes = pane.cells.map((cell) => [cell.width, cell.height]).join();
  if (pane.sizes === sizes) return;
  const edges = edgesOf(pane), parts = connectedParts(pane.cells, edges);
  parts.forEach(placePart);
  Object.assign(pane, { sizes, edges }, setInRows(rowsOf(parts), 0));
  for (const part of parts) {
    for (const point of [...part.cells, ...part.edges.flatMap((edge) => edge.bends)]) {
      [point.x, point.y] = [point.x + part.x, point.y + part.y];
    }
  }
  for (const edge of edges) edge.path = edge.far ? arc(edge) : edge.bends.length ? route(edge) : curve(edge);
}

function connectedParts(cells, edges) {
  const leaders = new Map(), leader = (cell) => (leaders.has(cell) ? leader(leaders.get(cell)) : cell);
  for (const { from, to } of edges) if (leader(from) !== leader(to)) leaders.set(leader(to), leader(from));
  return [...new Set(cells.map(leader))].map((first) => ({
    cells: cells.filter((cell) => leader(cell) === first), edges: edges.filter(({ to }) => leader(to) === first),
  }));
}

// Places a part's cells as dagre does, unless that makes a row too wide. Each such row is then broken into several.
function placePart(part) {
  const { cells, edges } = part, name = (cell) => `${cells.indexOf(cell)}`;
  if (cells.length === 1) return Object.assign(part, setInRows([cells], 0));
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: GAP_ACROSS, edgesep: 12, ranksep: GAP_DOWN });
  for (const cell of cells) graph.setNode(name(cell), { width: cell.width, height: cell.height });
  for (const { from, to, far } of edges) if (!far) graph.setEdge(name(from), name(to), {});
  dagre.layout(graph);
  const ranks = new Map(), middle = (cell) => graph.node(name(cell));
  for (const cell of [...cells].sort((a, b) => middle(a).y - middle(b).y || middle(a).x - middle(b).x)) {
    const { x, y } = middle(cell);
    [cell.x, cell.y] = [x - cell.width / 2, y - cell.height / 2];
    ranks.set(y, [...(ranks.get(y) ?? []), cell]);
  }
  const { width, height } = graph.graph(), widest = Math.max(...cells.map((cell) => cell.width));
  const fits = width <= widest + 1.5 * WIDEST_ROW;
  for (const edge of edges) {
    edge.bends = fits && !edge.far ? graph.edge(name(edge.from), name(edge.to)).points.slice(1, -1) : [];
  }
  if (fits) return Object.assign(part, { width, height });
  const rows = [...ranks.values()].flatMap(rowsOf), row = (cell) => rows.findIndex((each) => each.includes(cell));
  for (const edge of edges) edge.crosses = row(edge.to) !== row(edge.from) + 1;
  Object.assign(part, setInRows(rows, 0.5));
}

function rowsOf(boxes) {
  const rows = [];
  let x = Infinity;
  for (const box of boxes) {
    if (x + box.width > WIDEST_ROW) {
      rows.push([]);
      x = 0;
    }
    rows.at(-1).push(box);
    x += box.width + GAP_ACROSS;
  }
  return rows;
}

// Places the boxes, and returns the size of the whole. A row has `indent` of its spare width on its left.
function setInRows(rows, indent) {
  const widthOf = (row) => row.reduce((sum, box) => sum + GAP_ACROSS + box.width, -GAP_ACROSS);
  const width = Math.max(0, ...rows.map(widthOf));
  let y = 0;
  for (const row of rows) {
    let x = (width - widthOf(row)) * indent;
    for (const box of row) [box.x, box.y, x] = [x, y, x + box.width + GAP_ACROSS];
    y += Math.max(...row.map((box) => box.height)) + GAP_DOWN;
  }
  return { width, height: Math.max(0, y - GAP_DOWN) };
}

// From the bottom of one cell to the top of another, along dagre's points, with the corners rounded.
function route({ from, to, bends: between }) {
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

function curve({ from, to }) {
  const [x0, y0, x1, y1] = [from.x + from.width / 2, from.y + from.height, to.x + to.width / 2, to.y];
  return `M${x0} ${y0}C${x0} ${y0 + GAP_DOWN} ${x1} ${y1 - GAP_DOWN} ${x1} ${y1}`;
}

function arc({ from, to }) {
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
