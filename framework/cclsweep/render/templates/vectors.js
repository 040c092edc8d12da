// The page's data, and its vectors, unpacked from the rows that render/listing.py describes.

const data = JSON.parse(document.getElementById("data").textContent);

// Undoes `_for_filter` in listing.py.
function unpackValue(packed) {
  if (Array.isArray(packed)) return { text: packed[0], items: packed.slice(1).map(unpackValue) };
  return packed.digits ? BigInt(packed.digits) : packed;
}

// Returns a function that unpacks a shared item only once, so that vectors go on sharing it.
function once(unpack) {
  const unpacked = [];
  return (index) => (unpacked[index] ??= unpack(data.shared[index]));
}

const pairAt = once(([name, value]) => [name, unpackValue(value)]);
const valuesAt = once((pairs) => new Map(pairs.map(pairAt)));

// `params`, `implied` and `facts` are maps from a name to its value.
const vectors = data.rows.map(([id, params, implied, facts, message, change, call, command, history]) => ({
  id,
  params: new Map(params.map(pairAt)),
  implied: valuesAt(implied),
  facts: valuesAt(facts),
  message: data.shared[message],
  change: data.shared[change],
  call: data.shared[call],
  command: data.shared[command].join(id),
  history,
}));

// Returns the nights, oldest first, each with what became of a vector. Its status is undefined if it had no result.
function historyOf(vector) {
  return data.nights.map((night, position) => {
    const cell = vector.history.slice(4 * position, 4 * position + 4);
    const letter = cell[0].toLowerCase();
    const timeCode = parseInt(cell.slice(1), 36);
    return {
      ...night,
      status: data.statuses[letter.charCodeAt(0) - "a".charCodeAt(0)],
      time: timeCode ? Math.exp(timeCode / data.time_scale) : 0,
      isAlike: cell[0] === letter,
    };
  });
}
