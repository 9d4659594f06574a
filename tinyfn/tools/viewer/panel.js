// The side panel. Text from the data enters the page only as text nodes, never as markup.

const MOST_LINKS = 24, LINES_AT_FIRST = 4;
const LEGEND = {
  argument: "argument or result", elementwise: "elementwise or kernel", product: "matrix product",
  reduction: "across elements", movement: "movement", nested: "function, loop or branch",
  call: "call or collective", group: "group",
};
const CONTROLS = {
  "Click": "a node for its lines, and a kernel for its code",
  "Double click": "unfold or fold, as a node's button does",
  "Drag, scroll": "move. With Ctrl, scrolling zooms.",
  "← and →": "change the stage",
  "↑ and ↓": "select the previous or the next node",
  "+ and −": "unfold and fold it. Enter does either.",
  "Shift + arrows": "move",
  "I, O and F": "zoom in, zoom out and fit",
  "/": "search. Enter goes to the next match, and Shift + Enter back.",
  "Esc": "leave the search, or come back to this help",
};
let chosenText = "Schedule";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const section = (title, ...children) => (children.length ? [element("h3", {}, title), ...children] : []);
const row = (children) => (children.length ? [element("div", { className: "row" }, ...children)] : []);

function describeLine({ place, function: name, scope, code }, isMatch) {
  const where = `${place} · ${name}${scope && ` · in ${scope}`}`, className = isMatch ? "line match" : "line";
  return element("div", { className }, element("span", {}, where), element("code", {}, code));
}

// A node inside a kernel has the lines of that kernel. Those that a search has matched come first.
function linesOf(cell, isMatch) {
  while (!cell.lines && cell.parent) cell = cell.parent;
  const all = (cell.lines ?? []).map((n) => data.lines[n]), matches = all.filter(isMatch);
  const lines = [...new Set([...matches, ...all])].map((line) => describeLine(line, matches.includes(line)));
  const rest = lines.splice(LINES_AT_FIRST);
  if (rest.length) lines.push(element("details", {}, element("summary", {}, `${rest.length} more`), ...rest));
  return lines;
}

function textsOf({ texts }) {
  if (!texts) return [];
  const shown = element("pre", { tabIndex: 0 });
  const tabs = Object.keys(texts).map((name) => element("button", { onclick: () => choose(name) }, name));
  function choose(name) {
    chosenText = name;
    shown.textContent = data.texts[texts[name]];
    for (const tab of tabs) tab.setAttribute("aria-pressed", tab.textContent === name);
  }
  choose(chosenText in texts ? chosenText : "Schedule");
  return [element("div", { className: "row tabs" }, ...tabs), shown];
}

function describeCell(cell, goTo, isMatch) {
  const links = (cells) => {
    const link = (to) => element("button", { className: `chip ${to.kind}`, onclick: () => goTo(to) }, to.label);
    const rest = cells.length > MOST_LINKS ? [`and ${cells.length - MOST_LINKS} more`] : [];
    return row([...cells.slice(0, MOST_LINKS).map(link), ...rest]);
  };
  const facts = Object.entries({ "Part of": cell.calls?.join(", "), ...cell.facts }).filter(([, value]) => value);
  const users = cell.scope.cells.filter((other) => !cell.items && other.sources?.includes(cell.numbers[0]));
  return [
    element("h2", {}, cell.label),
    element("p", {}, cell.detail),
    element("dl", {}, ...facts.flatMap(([name, value]) => [element("dt", {}, name), element("dd", {}, value)])),
    ...section("Your lines", ...linesOf(cell, isMatch)),
    ...textsOf(cell),
    ...section("Reads", ...links((cell.sources ?? []).map((n) => cell.scope.cells[n]))),
    ...section("Is read by", ...links(users)),
  ];
}

function describeStage({ name, size, isUnchanged }) {
  const help = Object.entries(CONTROLS).flatMap(([key, use]) => [element("dt", {}, key), element("dd", {}, use)]);
  const legend = Object.entries(LEGEND).map(([kind, text]) => element("span", { className: `chip ${kind}` }, text));
  const remark = isUnchanged ? " This pass changed nothing." : "";
  return [
    element("h2", {}, name),
    element("p", {}, `${counted(size, "node")}, for ${data.backend}.${remark}`),
    ...section("Colours", ...row(legend)),
    ...section("Controls", element("dl", { className: "help" }, ...help)),
  ];
}
