// The language of --where. It follows space/where.py, which has the grammar and the meaning, name for name.
// tests/render/test_filter.py holds the two to the same answers.
//
// A value is a text, a number, a BigInt, or a list as { text, items }. True, false and none are texts.
// An expression is a comparison, { name, index, operator, operands, source }, or a junction, { word, parts }.

const MAX_LENGTH = 4000;
const MAX_DEPTH = 20;
const ORDERINGS = new Map([
  ["<", (a, b) => a < b],
  ["<=", (a, b) => a <= b],
  [">", (a, b) => a > b],
  [">=", (a, b) => a >= b],
]);

// The tokens. Which one is looked for depends on the place in the grammar.
const SUBJECT = /^([A-Za-z_][\p{L}\p{N}_]*)(?:\[\s*(-?\d{1,3})\s*\])?/u;
const OPERATOR = /^(?:==|!=|<>|<=|>=|=|<|>|not\s+in\b|in\b)/i;
const NUMBER = /^-?\d+(\.\d+)?(e-?\d+)?(?![\w,])/i;
const IN_QUOTES = /^(?:'[^']*'|"[^"]*")/;
const IN_BRACKETS = /^(?:\[[^[\]]*\]|\([-\d\s,]+\))/;
const WORD = /^[^\s()'"=<>!;]+/;
const WORD_IN_A_LIST = /^[^\s()[\]'"=<>!;,]+/;

// Its message tells the reader what is wrong with the filter.
class Unreadable extends Error {}

// Returns the tree of an expression. A name among `switches` may stand alone, and then means that it is true.
function parse(text, switches) {
  if (text.length > MAX_LENGTH) {
    throw new Unreadable(`It is longer than ${MAX_LENGTH} characters. Shorten it with \`name in (a, b)\`.`);
  }
  return new Parser(text, switches).parse();
}

// Returns whether an expression is true, given a function that says whether a comparison is.
function matches(expression, isTrue) {
  const isPartTrue = (part) => matches(part, isTrue);
  if (expression.word === "and") return expression.parts.every(isPartTrue);
  if (expression.word === "or") return expression.parts.some(isPartTrue);
  if (expression.word === "not") return !isPartTrue(expression.parts[0]);
  return isTrue(expression);
}

const comparisons = (expression) => (expression.word ? expression.parts.flatMap(comparisons) : [expression]);
const isNumber = (value) => typeof value === "number" || typeof value === "bigint";
const show = (value) => value.text ?? String(value);

// Returns the part of a value that a comparison reads, or undefined if the comparison does not fit the value.
function partRead({ index, operator }, value) {
  const part = index === null ? value : value.items?.at(index);
  if (ORDERINGS.has(operator) && !isNumber(part)) return undefined;
  return part;
}

function holds(comparison, value) {
  const { operator, operands } = comparison;
  const part = partRead(comparison, value);
  if (part === undefined) return false;
  if (ORDERINGS.has(operator)) return ORDERINGS.get(operator)(part, Number(operands[0]));
  const isListed = operands.some((operand) => equals(part, operand));
  return operator === "in" ? isListed : !isListed;
}

function equals(value, operand) {
  // Unlike ===, this finds a number and a BigInt equal.
  if (isNumber(value)) return value == asNumber(operand);
  if (value.items) return operand.replace(/[\s()[\]]/g, "") === value.text.replace(/[\s[\]]/g, "");
  return value.toLowerCase() === operand.toLowerCase();
}

// Reads a number as Python does, which takes 1_000 and does not take 0x10. Anything else is NaN.
function asNumber(operand) {
  const text = operand.trim().replace(/(\d)_(?=\d)/g, "$1");
  if (/^[+-]?\d+$/.test(text)) return BigInt(text);
  if (/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(text)) return Number(text);
  return NaN;
}

// A recursive-descent parser, with a method for each rule of the grammar.
class Parser {
  constructor(text, switches) {
    this.rest = text.trim();
    this.switches = switches;
  }

  parse() {
    const expression = this.expression(0);
    if (this.rest) this.reject("`and`, `or` or the end");
    return expression;
  }

  expression(depth) {
    const parts = [this.conjunction(depth)];
    while (this.accept(/^or\b/i)) parts.push(this.conjunction(depth));
    return parts.length === 1 ? parts[0] : { word: "or", parts };
  }

  conjunction(depth) {
    const parts = [this.term(depth)];
    while (this.accept(/^and\b/i)) parts.push(this.term(depth));
    return parts.length === 1 ? parts[0] : { word: "and", parts };
  }

  term(depth) {
    if (depth > MAX_DEPTH) throw new Unreadable(`It is nested more than ${MAX_DEPTH} deep. Flatten it.`);
    if (this.accept(/^not\b/i)) return { word: "not", parts: [this.term(depth + 1)] };
    if (this.accept(/^\(/)) {
      const inner = this.expression(depth + 1);
      this.expect(/^\)/, "a closing parenthesis");
      return inner;
    }
    return this.comparison();
  }

  comparison() {
    const start = this.rest;
    const [, name, digits] = this.expect(SUBJECT, "a field name");
    const index = digits === undefined ? null : Number(digits);
    const test = this.operatorAndOperands(name);
    const source = start.slice(0, start.length - this.rest.length).trim();
    return { name, index, ...test, source };
  }

  operatorAndOperands(name) {
    if (this.switches.includes(name) && !OPERATOR.test(this.rest)) return { operator: "in", operands: ["true"] };
    const [written] = this.expect(OPERATOR, "=, !=, <, <=, >, >= or `in`");
    const symbol = written.toLowerCase().replace(/\s+/, " ");
    if (symbol === "in" || symbol === "not in") return { operator: symbol, operands: this.list() };
    if (ORDERINGS.has(symbol)) return { operator: symbol, operands: [this.expect(NUMBER, "a number")[0]] };
    const membership = symbol === "=" || symbol === "==" ? "in" : "not in";
    return { operator: membership, operands: [this.value(WORD)] };
  }

  list() {
    this.expect(/^[([]/, "a list, such as (2, 3)");
    const items = [this.value(WORD_IN_A_LIST)];
    while (!this.accept(/^,?\s*[)\]]/)) {
      this.expect(/^,/, "a comma or a closing parenthesis");
      items.push(this.value(WORD_IN_A_LIST));
    }
    return items;
  }

  value(word) {
    const inQuotes = this.accept(IN_QUOTES);
    if (inQuotes) return inQuotes[0].slice(1, -1);
    const match = this.accept(IN_BRACKETS) ?? this.expect(word, "a value");
    return match[0];
  }

  // Moves past a token and the spaces after it, if it comes next.
  accept(token) {
    const match = token.exec(this.rest);
    if (match) this.rest = this.rest.slice(match[0].length).trimStart();
    return match;
  }

  expect(token, what) {
    return this.accept(token) ?? this.reject(what);
  }

  reject(expected) {
    const place = this.rest ? `“${this.rest.slice(0, 30)}”` : "the end";
    // A vector's parameters are printed with only spaces between them, and are often pasted so.
    const advice = /^\w+=/.test(this.rest)
      ? "Put `and` between one name=value and the next."
      : "Write it like: dtype=bfloat16 and (dim in (2, 3) or shape[-1] >= 256)";
    throw new Unreadable(`Expected ${expected} at ${place}. ${advice}`);
  }
}
