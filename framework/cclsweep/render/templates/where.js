// This is the language of --where, as space/where.py reads it. A test holds the two to the same answers.
// A value is a number, a text, or a list, which is its own text followed by its items.
const NAME = /([A-Za-z_]\w*)(?:\[\s*(-?\d{1,3})\s*\])?/y;
const OPERATOR = /==|!=|<>|<=|>=|=|<|>|not\s+in\b|in\b/iy;
const QUOTED = /'([^']*)'|"([^"]*)"|(\[[^[\]]*\])|(\([-\d\s,]+\))/y;
const [BARE, BARE_ITEM] = [/[^\s()'"=<>!;]+/y, /[^\s()[\]'"=<>!;,]+/y];
const ORDERINGS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const MAX_DEPTH = 20;

class Unreadable extends Error {}

// A name among `switches` may stand alone, and then means that it is true.
function parseWhere(text, switches) {
  let at = 0;
  function take(pattern) {
    at = text.length - text.slice(at).trimStart().length;
    pattern.lastIndex = at;
    const match = pattern.exec(text);
    if (match) at = pattern.lastIndex;
    return match;
  }
  function fail(what) {
    const rest = text.slice(at).trim();
    throw new Unreadable(
      `Expected ${what} at ${rest ? `“${rest.slice(0, 30)}”` : "the end"}. ` +
        "Write it like: dtype=bfloat16 and (dim in (2, 3) or shape[-1] >= 256)",
    );
  }
  const need = (pattern, what) => take(pattern) ?? fail(what);
  const value = (bare) => take(QUOTED)?.slice(1).find((group) => group !== undefined) ?? need(bare, "a value")[0];

  function junction(word, depth) {
    const parts = [];
    while (!parts.length || take(new RegExp(`${word}\\b`, "iy"))) parts.push(word === "or" ? junction("and", depth) : term(depth));
    return parts.length === 1 ? parts[0] : { word, parts };
  }
  function term(depth) {
    if (depth > MAX_DEPTH) throw new Unreadable(`It is nested more than ${MAX_DEPTH} deep. Flatten it.`);
    if (take(/not\b/iy)) return { word: "not", parts: [term(depth + 1)] };
    if (!take(/\(/y)) return comparison();
    const inner = junction("or", depth + 1);
    need(/\)/y, "a closing parenthesis");
    return inner;
  }
  function comparison() {
    const [, name, digits] = need(NAME, "a field name");
    const subject = { name, index: digits === undefined ? null : Number(digits) };
    const found = take(OPERATOR);
    if (!found && switches.includes(name)) return { ...subject, operator: "in", operands: ["true"] };
    const symbol = (found ?? fail("=, !=, <, <=, >, >= or `in`"))[0].toLowerCase().replace(/\s+/, " ");
    if (symbol.endsWith("in")) return { ...subject, operator: symbol, operands: items() };
    if (symbol in ORDERINGS) return { ...subject, operator: symbol, operands: [need(/-?\d+(\.\d+)?(e-?\d+)?(?![\w,])/iy, "a number")[0]] };
    return { ...subject, operator: symbol[0] === "=" ? "in" : "not in", operands: [value(BARE)] };
  }
  function items() {
    need(/[([]/y, "a list, such as (2, 3)");
    const found = [value(BARE_ITEM)];
    while (!take(/,?\s*[)\]]/y)) {
      need(/,/y, "a comma or a closing parenthesis");
      found.push(value(BARE_ITEM));
    }
    return found;
  }
  const whole = junction("or", 0);
  if (text.slice(at).trim()) fail("`and`, `or` or the end");
  return whole;
}

const comparisonsOf = (node) => (node.parts ? node.parts.flatMap(comparisonsOf) : [node]);
const textOf = (value) => String(Array.isArray(value) ? value[0] : value);

function isEqual(value, operand) {
  if (typeof value === "number") return operand.trim() !== "" && value === Number(operand);
  if (Array.isArray(value)) return operand.replace(/[\s()[\]]/g, "") === value[0].replace(/[\s[\]]/g, "");
  return value.toLowerCase() === operand.toLowerCase();
}

// Returns the part of a value that a comparison reads, or undefined if the value is not of a kind that it can compare.
function partRead({ index, operator }, value) {
  const part = index === null ? value : Array.isArray(value) ? value.slice(1).at(index) : undefined;
  return operator in ORDERINGS && typeof part !== "number" ? undefined : part;
}

function holds(comparison, value) {
  const [part, { operator, operands }] = [partRead(comparison, value), comparison];
  if (part === undefined) return false;
  if (operator in ORDERINGS) return ORDERINGS[operator](part, Number(operands[0]));
  return operands.some((operand) => isEqual(part, operand)) === (operator === "in");
}
