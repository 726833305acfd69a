// Following a map from a point: in words, and as arrows or lit points on a grid.
import { grouped } from "../../lib/numbers.js";
import { countPoints, firstPoint, pointsOf } from "./scans.js";

const MOST_ARROWS = 5;

export const imagesIn = (grid, scans, known, margin = 0) =>
  pointsOf(scans, known, grid.rank, { limits: grid.limits(margin) });

// Such as "3 points: [4, 1], [5, 1], [6, 1]".
export function listImages(scans, known, rank) {
  const { total, exact } = countPoints(scans, known);
  if (!total) return "nothing";
  const some = pointsOf(scans, known, rank, { most: 4 })
    .map((point) => `[${point.join(", ")}]`)
    .join(", ");
  const amount = total === Infinity ? "endlessly many" : `${exact ? "" : "at least "}${grouped(total)}`;
  return total <= 4 && exact ? some : `${amount} points: ${some}, …`;
}

// Moves the grid to the images of a point, unless one is in view already.
export function revealImages(grid, scans, known) {
  const first = imagesIn(grid, scans, known).length ? null : firstPoint(scans, known, grid.rank);
  if (first) grid.reveal(first);
}

// The arrows of a map within one space. Where a point has too many to read, only those of `grid.focus` are drawn.
export function paintArrows(grid, relation, parameters, sources) {
  const limits = grid.limits(8);
  const pairs = [];
  const isLegible = grid.pitch >= 13 &&
    sources.every((source) => {
      const targets = pointsOf(relation.forward, [...parameters, ...source], grid.rank, {
        limits,
        most: MOST_ARROWS + 1,
      });
      pairs.push(...targets.map((target) => [source, target]));
      return targets.length <= MOST_ARROWS;
    });
  if (isLegible) grid.arrows(pairs, "muted", 0.8);
  if (!grid.focus || !grid.inPlane(grid.focus)) return;
  const known = [...parameters, ...grid.focus];
  grid.arrows(
    imagesIn(grid, relation.backward, known, 8).map((source) => [source, grid.focus]),
    "context",
    1.8,
  );
  grid.arrows(
    imagesIn(grid, relation.forward, known, 8).map((target) => [grid.focus, target]),
    "focus",
    1.8,
  );
}

// Turns the grid so that a refused dependence lies in its plane, as far as two axes allow, and brings it into view.
export function revealFlipped(grid, { source, sink }) {
  const differing = [...source.keys()].filter((axis) => source[axis] !== sink[axis]);
  if (grid.rank > 2) grid.setAxes([...new Set([...differing, ...grid.drawn])].slice(0, 2).sort((a, b) => a - b));
  grid.reveal(
    source.map((value, axis) => Math.min(value, sink[axis])),
    source.map((value, axis) => Math.abs(value - sink[axis]) + 1),
  );
}

export function paintFlipped(grid, { source, sink }) {
  grid.rings([source, sink], "keyword");
  grid.arrows([[source, sink]], "keyword", 3);
}
