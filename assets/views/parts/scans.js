// Walks the sets of views/scans.py. `known` holds the parameters, then the coordinates that are given.

const BUDGET = 20000;

// The row without its last term.
function restOf(row, values) {
  let rest = row[0];
  for (let at = 1; at < row.length - 1; at++) rest += row[at] * values[at - 1];
  return rest;
}

function bounds(rows, values) {
  let low = -Infinity;
  let high = Infinity;
  for (const row of rows) {
    const rest = restOf(row, values);
    const own = row[row.length - 1];
    // Adding 0 turns -0 into 0.
    if (own > 0) low = Math.max(low, Math.ceil(-rest / own) + 0);
    else high = Math.min(high, Math.floor(rest / -own) + 0);
  }
  return [low, high];
}

function admits(scan, known) {
  for (let at = 0; at < known.length; at++) {
    for (const row of scan[at]) if (restOf(row, known) + row[at + 1] * known[at] < 0) return false;
  }
  return true;
}

// At most `most` points of `rank` coordinates, each coordinate within its `[low, high]` of `limits`.
export function pointsOf(scans, known, rank, { limits = [], most = Infinity } = {}) {
  const found = [];
  const values = [...known];
  let budget = BUDGET;

  function visit(scan, at) {
    if (at === scan.length) return found.push(values.slice(known.length, known.length + rank));
    const [low, high] = bounds(scan[at], values);
    const [first, last] = limits[at - known.length] ?? [-Infinity, Infinity];
    const stop = Math.min(high, last);
    const start = Math.max(low, first);
    values[at] = start > -Infinity ? start : Math.min(0, stop);
    for (; values[at] <= stop && found.length < most && budget-- > 0; values[at]++) visit(scan, at + 1);
  }

  for (const scan of scans) if (found.length < most && admits(scan, known)) visit(scan, known.length);
  return found;
}

export const contains = (scans, known) =>
  scans.some(
    (scan) => admits(scan, known) && (scan.length === known.length || pointsOf([scan], known, 0, { most: 1 }).length),
  );

// The lowest and highest value of a set of one coordinate that has no holes.
export const rangeOf = (scans, known) =>
  scans.length && admits(scans[0], known) ? bounds(scans[0][known.length], known) : [0, -1];

export function compare(a, b) {
  for (let axis = 0; axis < a.length; axis++) if (a[axis] !== b[axis]) return a[axis] - b[axis];
  return 0;
}

// The lexicographically first point, or undefined.
export function firstPoint(scans, known, rank) {
  if (scans.length === 1) return pointsOf(scans, known, rank, { most: 1 })[0];
  return scans.flatMap((scan) => pointsOf([scan], known, rank, { most: 1 })).sort(compare)[0];
}

// How many points there are. `exact` is false if counting stopped early, so that there are at least that many.
export function countPoints(scans, known, budget = BUDGET) {
  const values = [...known];

  function count(scan, at) {
    if (at === scan.length) return 1;
    const [low, high] = bounds(scan[at], values);
    if (low > high) return 0;
    const matters = scan.some((rows, later) => later > at && rows.some((row) => row[at + 1]));
    values[at] = low > -Infinity ? low : Math.min(0, high);
    if (!matters) return (high - low + 1) * count(scan, at + 1) || 0;
    let sum = 0;
    for (; values[at] <= high && budget-- > 0; values[at]++) sum += count(scan, at + 1);
    return sum;
  }

  const total = scans.reduce((sum, scan) => sum + (admits(scan, known) ? count(scan, known.length) : 0), 0);
  return { total, exact: budget >= 0 };
}
