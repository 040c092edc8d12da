"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);

// Text goes in only as text nodes, so that nothing in a result can become markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function heatCell(down, across, row, column) {
  const { axes, cells } = data.heat;
  const [judged, failed] = cells[`${Math.min(down, across)},${Math.max(down, across)}`];
  const at = down < across ? row * axes[across].labels.length + column : column * axes[down].labels.length + row;
  if (!failed[at]) return element("td", "", judged[at] ? `✓ ${judged[at].toLocaleString("en")}` : "–");
  const cell = element("td", "hot", `✕ ${failed[at].toLocaleString("en")} of ${judged[at].toLocaleString("en")}`);
  cell.style.setProperty("--heat", `${15 + (45 * failed[at]) / judged[at]}%`);
  return cell;
}

function drawHeatMap(changed, other) {
  const axes = data.heat.axes;
  if (changed.value === other.value) other.value = (Number(changed.value) + 1) % axes.length;
  const [down, across] = [Number(byId("down").value), Number(byId("across").value)];
  const columns = axes[across].labels;
  byId("heat").replaceChildren(
    element("tr", "", element("th", ""), ...columns.map((label) => element("th", "", label))),
    ...axes[down].labels.map((label, row) =>
      element("tr", "", element("th", "", label), ...columns.map((_, column) => heatCell(down, across, row, column))),
    ),
  );
}

if (byId("heat")) {
  const [down, across] = [byId("down"), byId("across")];
  for (const select of [down, across]) select.append(...data.heat.axes.map((axis, at) => new Option(axis.name, at)));
  down.onchange = () => drawHeatMap(down, across);
  across.onchange = () => drawHeatMap(across, down);
  drawHeatMap(down, across);
}

const PAGE = 25;
const searchable = data.rows.map((row) => row.join(" ").toLowerCase());

function resultRow([id, status, suite, params, time, message]) {
  const tone = data.failing.includes(status) ? "bad" : data.good.includes(status) ? "good" : "idle";
  return element(
    "tr",
    "",
    element("td", "", element("code", "", id)),
    element("td", "", element("span", `status ${tone}`, status)),
    element("td", "", element("b", "", suite), " ", message, element("small", "", params)),
    element("td", "", time),
  );
}

function drawTable(limit) {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const rows = data.rows.filter((_, at) => words.every((word) => searchable[at].includes(word)));
  byId("table").tBodies[0].replaceChildren(...rows.slice(0, limit).map(resultRow));
  byId("shown").textContent = `${Math.min(limit, rows.length)} of ${rows.length} matching`;
  byId("more").hidden = rows.length <= limit;
  byId("more").onclick = () => drawTable(limit + 4 * PAGE);
}

byId("filter").oninput = () => drawTable(PAGE);
drawTable(PAGE);
