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

const LOOKAHEADS = new WeakMap();

// For each later variable, the rows that can be judged as soon as the variable `at` has a value.
function lookahead(scan, at) {
  if (!LOOKAHEADS.has(scan)) LOOKAHEADS.set(scan, []);
  const canBeJudged = (row) => !row.slice(at + 2, -1).some(Boolean);
  const judged = (rows) => rows.filter(canBeJudged).map((row) => [...row.slice(0, at + 2), row.at(-1)]);
  return LOOKAHEADS.get(scan)[at] ??= scan.slice(at + 1).map(judged).filter((rows) => rows.length > 1);
}

// A stride, such as `i % 4 = 3`, is a `floor` at the end of the scan, which has no value for most `i`. If that is so
// of some later variable, this gives how many steps `at` must take before one of its bounds loosens, and else 0.
function stepsToSkip(scan, at, values, direction) {
  for (const rows of lookahead(scan, at)) {
    const [low, high] = bounds(rows, values);
    if (low <= high) continue;
    return Math.min(...rows.map((row) => {
      const own = row.at(-1);
      const lacking = Math.abs(own) - restOf(row, values) - own * (own > 0 ? low : high);
      const gain = direction * row[at + 1];
      return lacking > 0 && gain > 0 ? Math.ceil(lacking / gain) : Infinity;
    }));
  }
  return 0;
}

// Finds at most `most` points of `rank` coordinates, each coordinate within its `[low, high]` of `limits`.
// If it is not `exact`, it ran out of its `budget` of steps, and may have missed some.
export function search(scans, known, rank, { limits = [], most = Infinity, budget = BUDGET } = {}) {
  const found = [];
  const values = [...known];

  function visit(scan, at) {
    if (at === scan.length) return found.push(values.slice(known.length, known.length + rank));
    const [low, high] = bounds(scan[at], values);
    const [first, last] = limits[at - known.length] ?? [-Infinity, Infinity];
    const stop = Math.min(high, last);
    const start = Math.max(low, first);
    const step = start === -Infinity && stop < Infinity ? -1 : 1; // away from the only end that there is
    values[at] = [start, stop, 0].find(Number.isFinite);
    while (start <= values[at] && values[at] <= stop && found.length < most && budget-- > 0) {
      const skipped = stepsToSkip(scan, at, values, step);
      if (skipped === Infinity) return;
      if (!skipped) visit(scan, at + 1);
      values[at] += step * (skipped || 1);
    }
  }

  for (const scan of scans) if (found.length < most && admits(scan, known)) visit(scan, known.length);
  return { found, exact: budget >= 0 };
}

export const pointsOf = (...question) => search(...question).found;

// Whether there is a point. Where that is too hard to tell, there may be.
export function mayHavePoints(scans, known, options) {
  const { found, exact } = search(scans, known, 0, { ...options, most: 1 });
  return found.length > 0 || !exact;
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

// The lexicographically first point, or one at the edge of a set that has no first, or undefined.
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
    if (high - low === Infinity) {
      // A convex piece that has one point on an endless line has endlessly many.
      const { found, exact } = search([scan], values.slice(0, at), 0, { most: 1 });
      if (!found.length && !exact) budget = -1;
      return found.length ? Infinity : 0;
    }
    const matters = scan.some((rows, later) => later > at && rows.some((row) => row[at + 1]));
    values[at] = low;
    if (!matters) return (high - low + 1) * count(scan, at + 1);
    let sum = 0;
    while (values[at] <= high && sum < Infinity && budget-- > 0) {
      const skipped = stepsToSkip(scan, at, values, 1);
      if (!skipped) sum += count(scan, at + 1);
      values[at] += skipped || 1;
    }
    return sum;
  }

  const total = scans.reduce((sum, scan) => sum + (admits(scan, known) ? count(scan, known.length) : 0), 0);
  return { total, exact: budget >= 0 || total === Infinity };
}
