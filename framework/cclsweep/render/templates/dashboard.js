// The parts of the page that a reader can change: the heat map, the table of results, and the open vector.
//
// All that they depend on is in the address, after the "#", so that a link shares them:
//
//   view          the id of the section to scroll to
//   where         the filter
//   vector        the start of the open vector's key
//   down, across  the axes of the heat map
//
// A link holds only the names that it changes. `follow` puts them into the address, and `draw` redraws what differs.

const FIRST_ROWS = 25;
const MORE_ROWS = 100;
const TIME_UNITS = [
  ["s", 1e9],
  ["ms", 1e6],
  ["us", 1e3],
];

// ---- The address ----

const address = () => new URLSearchParams(location.hash.slice(1));

// Returns the present address with some changes. An empty value removes its name.
function addressWith(changes) {
  const parts = address();
  for (const [name, value] of Object.entries(changes)) {
    if (value) parts.set(name, value);
    else parts.delete(name);
  }
  return `#${parts}`;
}

// The address that the page shows, or null before it is first drawn.
let drawn = null;

// Notes in the address what has been drawn already. That adds no step to the browser's history.
function amendAddress(changes) {
  history.replaceState(null, "", addressWith(changes));
  drawn = address();
}

// ---- Elements and text ----

const byId = (id) => document.getElementById(id);
const commas = (number) => number.toLocaleString("en");

// Text goes in only as text nodes, so that nothing in a result can become markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function link(changes, ...children) {
  const anchor = element("a", "", ...children);
  anchor.href = `#${new URLSearchParams(changes)}`;
  return anchor;
}

const tableRow = (...cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
const badge = (status) => element("span", `status ${data.tones[status]}`, status);
const command = (text) => element("div", "command", element("pre", "", text), element("button", "copy", "Copy"));

function duration(nanoseconds) {
  if (!nanoseconds) return "";
  const [unit, scale] = TIME_UNITS.find(([, least]) => nanoseconds >= least) ?? ["ns", 1];
  return `${Number((nanoseconds / scale).toPrecision(3))} ${unit}`;
}

// ---- The heat map. `down` and `across` are indexes in `data.heat_map.axes`. ----

function drawHeatMap() {
  const axes = data.heat_map.axes;
  const down = chosenAxis("down");
  let across = chosenAxis("across");
  if (across === down) across = (down + 1) % axes.length;
  byId("down").selectedIndex = down;
  byId("across").selectedIndex = across;

  const headings = ["", ...axes[across].labels].map((label) => element("th", "", label));
  const rows = axes[down].labels.map((label, row) => {
    const cells = axes[across].labels.map((_, column) => heatCell(down, across, row, column));
    return element("tr", "", element("th", "", label), ...cells);
  });
  byId("heat").replaceChildren(element("tr", "", ...headings), ...rows);
}

function chosenAxis(direction) {
  const index = data.heat_map.axes.findIndex((axis) => axis.name === address().get(direction));
  return Math.max(index, 0);
}

function heatCell(down, across, row, column) {
  const { judged, failed } = heatCounts(down, across, row, column);
  if (!judged) return element("td", "", "–");
  const axes = data.heat_map.axes;
  const where = `${conditionOf(axes[down], row)} and ${conditionOf(axes[across], column)} and status!=unsupported`;
  const words = failed ? `✕ ${commas(failed)} of ${commas(judged)}` : `✓ ${commas(judged)}`;
  const cell = element("td", failed ? "hot" : "", link({ view: "results", where }, words));
  cell.style.setProperty("--heat", `${15 + (45 * failed) / judged}%`);
  return cell;
}

const conditionOf = (axis, index) => `${filterNameOf(axis.subject)}=${axis.operands[index]}`;

function heatCounts(down, across, row, column) {
  // Each pair of axes is stored one way round.
  if (down > across) return heatCounts(across, down, column, row);
  const { judged, failed } = data.heat_map.cells[`${down},${across}`];
  const index = row * data.heat_map.axes[across].labels.length + column;
  return { judged: judged[index], failed: failed[index] };
}

function setUpHeatMap() {
  for (const select of [byId("down"), byId("across")]) {
    select.append(...data.heat_map.axes.map((axis) => new Option(axis.name)));
    select.onchange = () => {
      amendAddress({ down: byId("down").value, across: byId("across").value });
      drawHeatMap();
    };
  }
}

// ---- The table of results ----

const suiteOf = (vector) => `${vector.facts.get("module")}.${vector.facts.get("suite")}`;
const keyOf = (vector) => `${vector.id} ${suiteOf(vector)}`;
const hasFailed = (vector) => vector.facts.has("failed");

function drawTable(limit) {
  const { found, remarks, isRead } = applyFilter(byId("filter").value);
  const shown = [...found.filter(hasFailed), ...found.filter((vector) => !hasFailed(vector))].slice(0, limit);
  const body = byId("table").tBodies[0];
  body.replaceChildren(...shown.map(resultRow));

  let count = `${commas(shown.length)} of ${commas(found.length)} matching`;
  if (!data.is_whole) count += ", of those that are listed";
  byId("shown").textContent = found.length ? count : "";
  byId("remarks").textContent = remarks.join(" ");
  byId("filter").setAttribute("aria-invalid", !isRead);

  byId("more").hidden = found.length <= limit;
  byId("more").onclick = () => {
    drawTable(limit + MORE_ROWS);
    body.rows[limit].querySelector("a").focus();
  };
}

function applyFilter(text) {
  try {
    return { ...filtered(text), isRead: true };
  } catch (problem) {
    if (!(problem instanceof Unreadable)) throw problem;
    return { found: [], remarks: [problem.message], isRead: false };
  }
}

function resultRow(vector) {
  const about = element("div", "", element("b", "", suiteOf(vector)), " ");
  if (vector.change) about.append(element("span", "news", vector.change), " ");
  about.append(vector.message.split("\n")[0], element("small", "params", ...paramElements(vector)));
  const id = link({ vector: keyOf(vector) }, element("code", "", vector.id));
  const tonight = historyOf(vector).at(-1);
  return tableRow(id, badge(vector.facts.get("status")), about, duration(tonight.time));
}

// Each is an element, so that a line breaks between two of them, and not within one.
function* paramElements(vector) {
  for (const [name, value] of vector.params) {
    yield element("span", "", `${name}=`, element("b", "", show(value)));
    yield " ";
  }
}

// ---- The open vector ----

function drawVector() {
  const dialog = byId("vector");
  const key = address().get("vector");
  if (!key) {
    dialog.close();
    return;
  }
  const vector = vectors.find((candidate) => keyOf(candidate).startsWith(key));
  byId("facts").replaceChildren(...(vector ? vectorFacts(vector) : vectorNotListed(key)));
  if (!dialog.open) dialog.showModal();
}

function* vectorFacts(vector) {
  const id = element("code", "", vector.id);
  yield element("h2", "", id, " ", badge(vector.facts.get("status")), element("small", "", suiteOf(vector)));
  if (vector.change) yield element("p", "news", vector.change);
  if (vector.message) yield element("pre", "", vector.message);
  yield element("p", "params", ...paramElements(vector));
  if (vector.call) yield command(vector.call);
  if (vector.command) yield command(vector.command);

  const nights = historyOf(vector).reverse();
  const comparable = nights.filter((night) => night.isAlike);
  const longest = Math.max(1, ...comparable.map((night) => night.time));
  yield element("table", "nights", ...nights.map((night) => nightRow(night, longest)));
}

function vectorNotListed(key) {
  const [id] = key.match(/^[0-9a-f]*/);
  return [element("p", "", `Vector ${key} is not on this page.`), command(`sweep show ${id}`)];
}

function nightRow({ label, date, ttnn, status, time, isAlike }, longest) {
  const name = element("span", "", date.slice(0, 10), element("small", "", `${label}, ttnn ${ttnn}`));
  let words = duration(time);
  if (time && !isAlike) words += ", timed otherwise";
  const bar = element("i", "");
  bar.style.width = isAlike ? `${(100 * time) / longest}%` : "0";
  return tableRow(name, status ? badge(status) : "no result", words, element("div", "length", bar));
}

// ---- Events ----

// Only what has changed is drawn again, so that the keyboard's focus stays where it was.
function draw() {
  const now = address();
  const differs = (name) => !drawn || now.get(name) !== drawn.get(name);
  if (byId("heat") && (differs("down") || differs("across"))) drawHeatMap();
  if (differs("where")) {
    byId("filter").value = now.get("where") ?? "";
    drawTable(FIRST_ROWS);
  }
  if (differs("view") || differs("where")) scrollToView();
  drawVector();
  drawn = now;
}

function scrollToView() {
  const section = byId(address().get("view"));
  if (section?.matches("section, article")) {
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  }
}

function follow(anchor) {
  const changes = new URLSearchParams(anchor.hash.slice(1));
  location.hash = addressWith(Object.fromEntries(changes));
  // The reader may have scrolled away from the section that the address still names.
  if (changes.has("view")) scrollToView();
}

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  let isCopied = true;
  try {
    await navigator.clipboard.writeText(text.textContent);
  } catch {
    // A page that is served over plain HTTP has no clipboard object, and any page may be refused it.
    isCopied = document.execCommand("copy");
  }
  button.textContent = isCopied ? "Copied" : "Press Ctrl+C";
  button.onblur = () => {
    button.textContent = "Copy";
  };
}

if (byId("heat")) setUpHeatMap();
byId("filter").oninput = () => {
  amendAddress({ view: "results", where: byId("filter").value });
  drawTable(FIRST_ROWS);
};
byId("vector").onclose = () => {
  // The event comes late, and by then a link may have opened another vector.
  if (!byId("vector").open) amendAddress({ vector: "" });
};
document.onclick = (event) => {
  const anchor = event.target.closest("a[href^='#']");
  // With a modifier key, the browser opens the link elsewhere.
  if (anchor && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    follow(anchor);
  }
  if (event.target.matches(".copy")) copy(event.target);
};
window.onhashchange = draw;
draw();
