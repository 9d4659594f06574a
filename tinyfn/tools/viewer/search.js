// Finds the cells that a query names. A query can be read in several ways, and the first that matches anything counts.
// So "exp" does not find `expand` while there is an `exp`, and "psum" finds the collective, not all of its line.

const PLACE = /^(?:.*[/\\])?([^/\\]*):(\d+)$/; // train.py:31, or :31
const SHAPE = /^(\w*)\s*[[(]([\w\s,]*)[\])]$/; // float32[4, 64], [4,64] or (4, 64)
const MODULES = /^([a-z_]+\.)+(?!py$)(?=[a-z_]\w*$)/; // The "lax." of lax.psum.

const never = () => false;
const hasWord = (word, ...texts) => texts.some((text) => text?.toLowerCase().split(/[^\p{L}\d_]+/u).includes(word));

// Each reading is a test for a cell, and a test for a line. A cell matches if it or one of its lines passes.
function readingsOf(query) {
  const place = PLACE.exec(query), shape = SHAPE.exec(query), word = query.replace(MODULES, "");
  if (place) {
    const [, file, number] = place, isThere = (x) => [`${file}:${number}`, `${file}.py:${number}`].includes(x);
    return [[never, (line) => (file ? isThere(line.place.toLowerCase()) : line.place.endsWith(query))]];
  }
  const type = shape && `${shape[1]}[${shape[2].replace(/\s|,\s*$/g, "")}]`;
  const isType = (text) => (shape[1] ? text === type : text.endsWith(type));
  const hasType = (cell) => cell.detail.toLowerCase().split(", ").some(isType);
  const hasText = (...texts) => texts.some((text) => text?.toLowerCase().includes(query));
  return [
    ...(shape ? [[hasType, never]] : []),
    [(cell) => hasWord(word, cell.label, cell.aliases), (line) => hasWord(word, line.function, line.scope)],
    [(cell) => hasWord(word, ...(cell.calls ?? [])), never],
    [(cell) => hasText(cell.label, cell.detail, ...(cell.calls ?? [])), (line) => hasText(...Object.values(line))],
  ];
}

// The matching cells below `pane`, and a test for the lines to point out. A kernel that matches stands for its nodes.
function search(pane, text) {
  const query = text.trim().toLowerCase();
  for (const [isCell, isLine] of query ? readingsOf(query) : []) {
    const lines = data.lines.map(isLine);
    const matches = (cell) => !cell.items && (isCell(cell) || cell.lines?.some((n) => lines[n]));
    const cells = [...cellsBelow(pane, (cell) => canOpen(cell) && !(cell.fused && matches(cell)))].filter(matches);
    const isQuoted = (line) => hasWord(query.replace(MODULES, ""), line.code);
    if (cells.length) return { cells, isLine: (line) => isLine(line) || isQuoted(line) };
  }
  return { cells: [], isLine: never };
}
