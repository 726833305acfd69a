// One iteration of the loops around a moved stage: the sets and formulas of a level, at the sliders' values.
import { evaluator } from "../../lib/formulas.js";
import { counted } from "../../lib/numbers.js";
import { contains, countPoints, firstPoint, pointsOf } from "./scans.js";

export class Iteration {
  constructor(level, values) {
    this.level = level;
    this.values = values;
    this.corner = level.corner.map((each) => evaluator(each)(values));
    this.sides = level.sides.map((each) => evaluator(each)(values));
  }

  has(layer, point) {
    return contains(layer.scans, [...this.values, ...point]);
  }

  first(layer, rank) {
    return firstPoint(layer.scans, this.values, rank);
  }

  // Such as "60 points".
  amount(layer) {
    const { total, exact } = countPoints(layer.scans, this.values);
    return total === Infinity ? "endlessly many points" : `${exact ? "" : "at least "}${counted(total, "point")}`;
  }

  // The last coordinate on an axis that the buffer has room for.
  largest(axis) {
    return this.corner[axis] + this.sides[axis] - 1;
  }

  // Where the buffer keeps a point of the producer.
  indexOf(point) {
    return this.level.index.map((each) => evaluator(each)([...this.values, ...point]));
  }

  // In the whole run.
  timesComputed(point, budget) {
    return countPoints(this.level.iterations, [...this.values, ...point], budget);
  }

  // Does a layer have a point with this coordinate on an axis?
  crosses(layer, axis, coordinate) {
    const limits = this.corner.map((_, at) => (at === axis ? [coordinate, coordinate] : undefined));
    return pointsOf(layer.scans, this.values, 0, { limits, most: 1 }).length > 0;
  }
}
