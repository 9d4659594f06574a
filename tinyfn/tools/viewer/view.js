// Which part of the current stage the canvas shows. A view is an offset in pixels, and a scale.

const MARGIN = 28, SMALLEST_SCALE = 0.02, SMALLEST_READABLE = 0.75, LARGEST_FITTED = 1.2, LARGEST_SCALE = 4;
let stage; // It keeps its own pane, view and selection.

const clamped = (x, low, high) => Math.max(low, Math.min(high, x));

function look(changes) {
  const { x, y, scale } = (stage.view = { ...stage.view, ...changes });
  scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
}

const pan = (dx, dy) => look({ x: stage.view.x + dx, y: stage.view.y + dy });

// Where on the canvas a cell's heading is: the part with its button and its label.
function headingOf(cell) {
  const corner = cornerOf(cell), { x, y, scale } = stage.view;
  return { x: x + corner.x * scale, y: y + corner.y * scale, width: headingWidth(cell) * scale, height: HEAD * scale };
}

// The point of the canvas at (px, py) stays where it is.
function zoom(wanted, px = canvas.clientWidth / 2, py = canvas.clientHeight / 2) {
  const { x, y, scale } = stage.view, factor = clamped(scale * wanted, SMALLEST_SCALE, LARGEST_SCALE) / scale;
  look({ scale: scale * factor, x: px + (x - px) * factor, y: py + (y - py) * factor });
}

// Moves as little as it takes to show the cell's heading.
function reveal(cell) {
  const { x, y, width, height } = headingOf(cell);
  const shift = (start, size, room) =>
    clamped(start, Math.min(MARGIN, (room - size) / 2), room - MARGIN - size) - start;
  pan(shift(x, width, canvas.clientWidth), shift(y, height, canvas.clientHeight));
}

function centre(cell) {
  look({ scale: Math.max(stage.view.scale, SMALLEST_READABLE) });
  const { x, y, width, height } = headingOf(cell);
  pan((canvas.clientWidth - width) / 2 - x, (canvas.clientHeight - height) / 2 - y);
}

// Leaves no more of the canvas empty than it must. A stage that fits is centred.
function fillCanvas() {
  const { x, y, scale } = stage.view;
  const filling = (start, size, room) =>
    size + 2 * MARGIN <= room + 1 ? (room - size) / 2 : clamped(start, room - MARGIN - size, MARGIN);
  const { width, height } = stage.pane;
  look({ x: filling(x, width * scale, canvas.clientWidth), y: filling(y, height * scale, canvas.clientHeight) });
}

// Shows all of the stage, or if its labels would then be too small, as much as it can around `cell`.
function fit(cell) {
  const across = (canvas.clientWidth - 2 * MARGIN) / stage.pane.width;
  const down = (canvas.clientHeight - 2 * MARGIN) / stage.pane.height;
  look({ x: 0, y: 0, scale: clamped(Math.min(across, down), SMALLEST_READABLE, LARGEST_FITTED) });
  if (!cell) return;
  centre(cell);
  fillCanvas();
}

function nearestToMiddle(cells) {
  const distances = cells.map(headingOf).map(({ x, y, width }) =>
    Math.hypot(x + width / 2 - canvas.clientWidth / 2, y - canvas.clientHeight / 2));
  return cells[distances.indexOf(Math.min(...distances))];
}
