// This draws the parts of the page that change. All that they depend on is in the address, so a link shares them.
const byId = (id) => document.getElementById(id);
const figure = (number) => number.toLocaleString("en");
const address = () => new URLSearchParams(location.hash.slice(1));

function addressWith(changes) {
  const parts = address();
  for (const [name, value] of Object.entries(changes)) value ? parts.set(name, value) : parts.delete(name);
  return `#${parts}`;
}

// Text goes in only as text nodes, so that nothing in a result can become markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const link = (changes, ...children) => Object.assign(element("a", "", ...children), { href: addressWith(changes) });
const toneOf = (status) => (data.failing.includes(status) ? "bad" : data.good.includes(status) ? "good" : "idle");
const badge = (status) => element("span", `status ${toneOf(status)}`, status);

function duration(nanoseconds) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["us", 1e3]].find(([, each]) => nanoseconds >= each) ?? ["ns", 1];
  return nanoseconds ? `${Number((nanoseconds / size).toPrecision(3))} ${unit}` : "";
}

function heatCell(down, across, row, column) {
  const { axes, cells } = data.heat;
  const [judged, failed] = cells[`${Math.min(down, across)},${Math.max(down, across)}`];
  const at = down < across ? row * axes[across].labels.length + column : column * axes[down].labels.length + row;
  if (!judged[at]) return element("td", "", "–");
  const where = `${axes[down].conditions[row]} and ${axes[across].conditions[column]} and status!=unsupported`;
  const words = failed[at] ? `✕ ${figure(failed[at])} of ${figure(judged[at])}` : `✓ ${figure(judged[at])}`;
  const cell = element("td", failed[at] ? "hot" : "", link({ view: "results", where, vector: "" }, words));
  cell.style.setProperty("--heat", `${15 + (45 * failed[at]) / judged[at]}%`);
  return cell;
}

function drawHeatMap() {
  const axes = data.heat.axes;
  const [down, asked] = ["down", "across"].map((id) => Math.max(0, axes.findIndex(({ name }) => name === address().get(id))));
  const across = asked === down ? (down + 1) % axes.length : asked;
  [byId("down").selectedIndex, byId("across").selectedIndex] = [down, across];
  const labels = axes[across].labels;
  byId("heat").replaceChildren(
    element("tr", "", element("th", ""), ...labels.map((label) => element("th", "", label))),
    ...axes[down].labels.map((label, row) =>
      element("tr", "", element("th", "", label), ...labels.map((_, column) => heatCell(down, across, row, column))),
    ),
  );
}

const suiteOf = (vector) => `${valueOf(vector, "module")}.${valueOf(vector, "suite")}`;
const keyOf = (vector) => `${vector.id} ${suiteOf(vector)}`;

function resultRow(vector) {
  const params = paramsOf(vector).map((pair) => pair.join("=")).join(" ");
  const news = vector.change ? element("span", "news", vector.change) : "";
  return element(
    "tr",
    "",
    element("td", "", link({ vector: keyOf(vector) }, element("code", "", vector.id))),
    element("td", "", badge(valueOf(vector, "status"))),
    element("td", "", element("b", "", suiteOf(vector)), " ", news, " ", vector.message.split("\n")[0], element("small", "", params.slice(0, 400))),
    element("td", "", duration(turnsOf(vector).at(-1).time)),
  );
}

const PAGE = 25;

function drawTable(limit) {
  let [found, remarks, isRead] = [[], [], true];
  try {
    ({ found, remarks } = filtered(byId("filter").value));
  } catch (problem) {
    if (!(problem instanceof Unreadable)) throw problem;
    [remarks, isRead] = [[problem.message], false];
  }
  found.sort((a, b) => (valueOf(b, "failed") === "true") - (valueOf(a, "failed") === "true"));
  byId("filter").setAttribute("aria-invalid", !isRead);
  byId("remarks").textContent = remarks.join(" ");
  byId("table").tBodies[0].replaceChildren(...found.slice(0, limit).map(resultRow));
  byId("shown").textContent = isRead ? `${figure(Math.min(limit, found.length))} of ${figure(found.length)} matching${data.is_whole ? "" : ", of those that are listed"}` : "";
  byId("more").hidden = found.length <= limit;
  byId("more").onclick = () => {
    drawTable(limit + 4 * PAGE);
    byId("table").tBodies[0].rows[limit].querySelector("a").focus();
  };
}

const command = (text) => element("div", "command", element("pre", "", text), element("button", "copy", "Copy"));

function nightRow({ label, date, ttnn, status, time, isAlike }, longest) {
  const bar = element("i", "");
  bar.style.width = `${isAlike ? (100 * time) / longest : 0}%`;
  const cells = [element("span", "", date.slice(0, 10), element("small", "", `${label}, ttnn ${ttnn}`)), status ? badge(status) : "no result"];
  cells.push(duration(time) + (time && !isAlike ? ", timed otherwise" : ""), element("div", "length", bar));
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

function drawVector() {
  const [dialog, key] = [byId("vector"), address().get("vector")];
  if (!key) return dialog.close();
  const vector = vectors.find((each) => keyOf(each).startsWith(key));
  if (vector) {
    const turns = turnsOf(vector).reverse();
    const longest = Math.max(1, ...turns.map(({ time, isAlike }) => (isAlike ? time : 0)));
    const parts = [
      element("h2", "", element("code", "", vector.id), " ", badge(valueOf(vector, "status")), element("small", "", suiteOf(vector))),
      vector.change && element("p", "news", vector.change),
      vector.message && element("pre", "", vector.message),
      element("p", "params", ...paramsOf(vector).map(([name, text]) => element("span", "", `${name}=`, element("b", "", text)))),
      vector.call && command(vector.call),
      vector.command[0] && command(vector.command.join(vector.id)),
      element("table", "nights", ...turns.map((turn) => nightRow(turn, longest))),
    ];
    byId("facts").replaceChildren(...parts.filter(Boolean));
  } else {
    byId("facts").replaceChildren(element("p", "", `Vector ${key} is not on this page.`), command(`sweep show ${key.match(/^[0-9a-f]*/)[0]}`));
  }
  if (!dialog.open) dialog.showModal();
}

let drawn = null;

// Only what has changed is drawn again, so that the keyboard's focus stays where it was.
function draw() {
  const now = address();
  const differs = (...names) => !drawn || names.some((name) => now.get(name) !== drawn.get(name));
  if (byId("heat") && differs("down", "across")) drawHeatMap();
  if (differs("where")) {
    byId("filter").value = now.get("where") ?? "";
    drawTable(PAGE);
  }
  if (differs("view", "where")) showView();
  drawVector();
  drawn = now;
}

function showView() {
  const section = byId(address().get("view"));
  if (section?.matches("section, article")) {
    section.scrollIntoView();
    section.focus({ preventScroll: true });
  }
}

// This changes the address without adding a step to the browser's history.
function amend(changes) {
  history.replaceState(null, "", addressWith(changes));
  drawn = address();
}

async function copy(button) {
  const text = button.previousElementSibling;
  getSelection().selectAllChildren(text);
  // A page that is served over plain HTTP has no clipboard object.
  const isCopied = await (navigator.clipboard?.writeText(text.textContent).then(() => true, () => false) ?? false);
  button.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  button.onblur = () => (button.textContent = "Copy");
}

for (const id of byId("heat") ? ["down", "across"] : []) {
  byId(id).append(...data.heat.axes.map(({ name }) => new Option(name)));
  byId(id).onchange = () => {
    amend({ down: byId("down").value, across: byId("across").value });
    drawHeatMap();
  };
}
byId("filter").oninput = () => {
  amend({ view: "results", where: byId("filter").value });
  drawTable(PAGE);
};
byId("vector").onclose = () => byId("vector").open || amend({ vector: "" });
document.onclick = (event) => {
  const anchor = event.target.closest("a[href^='#']");
  if (event.target.matches(".copy")) copy(event.target);
  // A link to a section keeps the filter, and a link to where one already is still goes there.
  if (anchor?.matches("nav a")) anchor.href = addressWith({ view: new URLSearchParams(anchor.hash.slice(1)).get("view") });
  if (anchor?.hash === location.hash) showView();
};
onhashchange = draw;
draw();
