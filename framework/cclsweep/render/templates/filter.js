// The filter over the page's vectors. It means what --where means, or it says why not. It is never silent about an
// empty answer.
//
// It has more names than --where: the page's own, such as `status`. A suite's axis that has one of those names is
// called axis_NAME here.
//
// --where reads a collective's operands with each field's parser, which a page cannot run. The page has the spellings
// of the fields that have a few choices. For any other field it reads only the form in which results print it.

const MOST_EXAMPLES = 8;
// Any field may be unset, and several leave it to ttnn.
const UNSET = ["none", "auto"];

const isOwnName = (name) => data.own_names.includes(name) || data.switches.includes(name);
const isCollective = (vector) => vector.implied.size > 0;
const axisNames = new Set();
for (const vector of vectors) {
  for (const name of vector.params.keys()) axisNames.add(name);
}

const isHiddenAxis = (name) => isOwnName(name) && axisNames.has(name);
const filterNameOf = (axis) => (isHiddenAxis(axis) ? `axis_${axis}` : axis);

// Returns the function that gives a vector's value for a name, or undefined if it lacks the name.
function readerOf(name) {
  if (data.switches.includes(name)) return (vector) => vector.facts.get(name) ?? "false";
  if (isOwnName(name)) return (vector) => vector.facts.get(name);
  const bare = name.replace(/^axis_/, "");
  const axis = isHiddenAxis(bare) ? bare : name;
  return (vector) => vector.params.get(axis) ?? vector.implied.get(axis);
}

// Returns { found, remarks } for a condition, or for the start of an id. It throws Unreadable.
function filtered(text) {
  if (!vectors.length) return { found: [], remarks: ["This night has no results to list."] };
  const digits = text.trim().toLowerCase();
  if (/^([0-9a-f]{4,16})?$/.test(digits)) {
    const found = vectors.filter((vector) => vector.id.startsWith(digits));
    return { found, remarks: found.length ? [] : [`No vector here has an id that starts with ${digits}.`] };
  }

  const expression = parse(text, data.switches);
  const tests = new Map(comparisons(expression).map((comparison) => [comparison, new Test(comparison)]));
  const allTests = [...tests.values()];
  // As with --where, a vector that lacks one of the names is not selected, whatever the rest says.
  const candidates = vectors.filter((vector) => allTests.every((test) => test.canRead(vector)));
  const found = candidates.filter((vector) => matches(expression, (part) => tests.get(part).passes(vector)));

  const remarks = new Set(allTests.flatMap((test) => test.remarks));
  if (!found.length) remarks.add(whyEmpty(expression, allTests));
  return { found, remarks: [...remarks] };
}

function whyEmpty(expression, tests) {
  const scope = data.is_whole ? "No vector" : "Some vectors are left out of this page. None of the others";
  if (!expression.word) return `${scope} matches “${expression.source}”.`;
  const counts = tests.slice(0, MOST_EXAMPLES).map((test) => {
    const passing = vectors.filter((vector) => test.canRead(vector) && test.passes(vector));
    return `“${test.comparison.source}” matches ${passing.length}`;
  });
  return `${scope} matches the whole condition. Alone, ${counts.join("; ")}.`;
}

// One comparison, fitted to the vectors of this page. Making it throws Unreadable if it cannot mean anything here.
class Test {
  constructor(comparison) {
    const { name, index, operator } = comparison;
    this.comparison = comparison;
    this.subject = index === null ? name : `${name}[${index}]`;
    this.read = readerOf(name);
    this.remarks = [];

    const readable = vectors.filter((vector) => this.canRead(vector));
    this.checkName(readable.length);
    const values = [...new Set(readable.map(this.read))];
    // The values that it is compared with.
    this.parts = values.map((value) => partRead(comparison, value)).filter((part) => part !== undefined);
    this.checkFit(values);

    this.forCollectives = comparison;
    if (ORDERINGS.has(operator)) return;
    if (index === null && Object.hasOwn(data.fields, name) && readable.some(isCollective)) {
      this.forCollectives = { ...comparison, operands: comparison.operands.map((operand) => this.asStored(operand)) };
    }
    this.checkOperands();
  }

  canRead(vector) {
    return this.read(vector) !== undefined;
  }

  passes(vector) {
    return holds(isCollective(vector) ? this.forCollectives : this.comparison, this.read(vector));
  }

  isPresent(operand) {
    return this.parts.some((part) => equals(part, operand));
  }

  checkName(readableCount) {
    const { name } = this.comparison;
    if (!readableCount) {
      throw new Unreadable(`No vector here has a field “${name}”. The fields are ${knownNames().join(", ")}.`);
    }
    if (readableCount < vectors.length) {
      this.remarks.push(`Vectors that have no ${name} are left out: ${vectors.length - readableCount}.`);
    }
    if (isHiddenAxis(name)) {
      this.remarks.push(`Here ${name} is the page's own. For the axis of that name, write ${filterNameOf(name)}.`);
    }
  }

  // Refuses an ordering or an index that fits no value. A name that is none throughout says nothing of its kind.
  checkFit(values) {
    if (this.parts.length || values.every((value) => value === "none")) return;
    const { name, operator } = this.comparison;
    const problem = ORDERINGS.has(operator) ? "is never a number" : "never exists";
    throw new Unreadable(`${this.subject} ${problem}: ${name} has values such as ${examples(values)}.`);
  }

  // Remarks on each operand that no vector has, since under `not` or `or` nobody would notice the mistake.
  checkOperands() {
    const { name, operands } = this.comparison;
    let expected = [];
    if (data.switches.includes(name)) expected = ["true", "false"];
    if (name === "status") expected = data.statuses;
    operands.forEach((operand, position) => {
      const stored = this.forCollectives.operands[position];
      if (!this.isPresent(operand) && !this.isPresent(stored) && !expected.includes(operand.toLowerCase())) {
        this.remarks.push(this.absence(operand));
      }
    });
  }

  absence(operand) {
    const others = this.parts.length ? `, though some have ${examples(this.parts)}` : "";
    return `No vector here has ${this.subject}=${operand}${others}.`;
  }

  // Returns an operand in its field's one spelling, as `as_stored` in cases/derived.py does.
  asStored(operand) {
    const { name } = this.comparison;
    const spellings = data.fields[name];
    const word = operand.trim().toLowerCase();
    if (spellings) {
      const spelling = [word, bareWord(word)].find((candidate) => Object.hasOwn(spellings, candidate));
      if (spelling !== undefined) return spellings[spelling];
      if (word === "none" || this.isPresent(operand)) return operand;
      throw new Unreadable(`${this.absence(operand)} This page knows no such value of ${name}.`);
    }
    const printed = this.parts.map(show).filter((text) => !UNSET.includes(text));
    const isPrintedForm = printed.some((text) => formOf(text) === formOf(word));
    if (isPrintedForm || !printed.length || UNSET.includes(word) || this.isPresent(operand)) return operand;
    throw new Unreadable(`${this.absence(operand)} This page reads ${name} only as results print it.`);
  }
}

// Returns a choice without what ttnn or a typist puts around it, as `_bare_word` in cases/parsers.py does.
function bareWord(text) {
  const word = text.replace(/\.0+$/, "").replace(/^<?(?:[a-z_]\w*(?:\.|::))+|: \d+>$/g, "");
  return /^[a-z]/.test(word) ? word.replace(/[\s-]+/g, "_") : word;
}

// Returns text with "#" for each number or list of numbers: 1x8 and 2x4 have one form, and 32x64 and 32,64 have two.
function formOf(text) {
  return text.replace(/[\s()[\]]/g, "").replace(/-?\d+(,-?\d+)*/g, "#");
}

function examples(values) {
  const texts = [...new Set(values.map(show))];
  return texts.slice(0, MOST_EXAMPLES).join("; ");
}

function knownNames() {
  const names = new Set([...axisNames].map(filterNameOf));
  for (const vector of vectors) {
    for (const name of [...vector.implied.keys(), ...vector.facts.keys()]) names.add(name);
  }
  return [...names].sort();
}
