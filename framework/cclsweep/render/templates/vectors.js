// These are the vectors that render/listing.py packed, and the filter over them.
const data = JSON.parse(document.getElementById("data").textContent);
const SWITCHES = ["new", "failed", "slower", "faster", "fixed", "flaky", "lost"];

// For each name, this has the place of every row's value in `data.shared`, or -1.
const columns = new Map();
const vectors = data.rows.map(([id, params, implied, own, message, change, call, command, history], row) => {
  for (const place of [...params, ...data.shared[implied], ...data.shared[own]]) {
    const [name] = data.shared[place];
    if (!columns.has(name)) columns.set(name, new Int32Array(data.rows.length).fill(-1));
    columns.get(name)[row] = place;
  }
  [message, change, call, command] = [message, change, call, command].map((place) => data.shared[place]);
  return { row, id, params, message, change, call, command, history };
});

const valueOf = (vector, name) => data.shared[columns.get(name)[vector.row]][1];
const paramsOf = (vector) => vector.params.map((place) => [data.shared[place][0], textOf(data.shared[place][1])]);

function turnsOf(vector) {
  return data.nights.map(({ label, date, ttnn }, night) => {
    const [letter, digits] = [vector.history[4 * night], vector.history.slice(4 * night + 1, 4 * night + 4)];
    const steps = parseInt(digits, 36);
    const status = data.statuses[letter.toLowerCase().charCodeAt(0) - "a".charCodeAt(0)];
    return { label, date, ttnn, status, time: steps ? Math.exp(steps / data.time_scale) : 0, isAlike: letter >= "a" };
  });
}

// Gives a comparison the places of the values that meet it, and returns remarks on operands that no vector has.
function settle(comparison) {
  const { name, index, operator } = comparison;
  if (!columns.has(name)) throw new Unreadable(`No vector here has a field “${name}”. The fields are ${[...columns.keys()].sort().join(", ")}.`);
  const places = [...new Set(columns.get(name))].filter((place) => place >= 0);
  const values = places.map((place) => data.shared[place][1]);
  const parts = values.map((value) => partRead(comparison, value)).filter((part) => part !== undefined);
  const examples = (some) => [...new Set(some.map(textOf))].slice(0, 8).join("; ");
  if (!parts.length && values.some((value) => value !== "none")) {
    const written = index === null ? name : `${name}[${index}]`;
    throw new Unreadable(`${written} ${operator in ORDERINGS ? "is never a number" : "never exists"}: ${name} has values such as ${examples(values)}.`);
  }
  const isHad = (operand) => operator in ORDERINGS || parts.some((part) => isEqual(part, operand));
  const spellings = new Map(index === null && Object.hasOwn(data.spellings, name) ? Object.entries(data.spellings[name]) : []);
  const respelled = (operand) => spellings.get(operand.toLowerCase().replace(/^(?:[a-z_]\w*(?:\.|::))+/, "")) ?? operand;
  comparison.operands = comparison.operands.map((operand) => (isHad(operand) ? operand : respelled(operand)));
  comparison.meeting = new Set(places.filter((_, at) => holds(comparison, values[at])));
  const isNoMistake = (operand) => (SWITCHES.includes(name) ? ["true", "false"] : name === "status" ? data.statuses : []).includes(operand);
  const lacking = comparison.operands.filter((each) => !isHad(each) && !isNoMistake(each));
  return lacking.map((operand) => `No vector here has ${name}=${operand}, though some have ${examples(parts)}.`);
}

function meets(node, row) {
  if (node.word === "not") return !meets(node.parts[0], row);
  if (node.word) return node.parts[node.word === "and" ? "every" : "some"]((part) => meets(part, row));
  return node.meeting.has(columns.get(node.name)[row]);
}

// Returns the vectors that meet a condition, or whose ids begin with some digits. It throws Unreadable.
function filtered(text) {
  const digits = text.trim().toLowerCase();
  if (/^([0-9a-f]{4,16})?$/.test(digits)) return { found: vectors.filter(({ id }) => id.startsWith(digits)), remarks: [] };
  const condition = parseWhere(text, SWITCHES);
  const read = comparisonsOf(condition);
  const remarks = read.flatMap(settle);
  // As with --where, a vector that lacks one of the names is not selected, whatever the rest says.
  const hasNames = (row) => read.every(({ name }) => columns.get(name)[row] >= 0);
  return { found: vectors.filter(({ row }) => hasNames(row) && meets(condition, row)), remarks };
}
