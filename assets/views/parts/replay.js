// The state of every point after some steps of a run from views/animation.py.

// The kinds of event, as debugger/playback/recorder.py numbers them.
const [READ, COMPUTE, ADD, HOLD, DROP] = [0, 1, 2, 3, 4];

export const sizeOf = (tensor) => tensor.sides.reduce((size, side) => size * side, 1);

// The places of those points that belong to a tensor.
export const placesIn = (tensor, points) =>
  [...points].map((point) => point - tensor.first).filter((place) => place >= 0 && place < sizeOf(tensor));

export class Replay {
  constructor(run) {
    const count = run.tensors.reduce((sum, tensor) => sum + sizeOf(tensor), 0);
    this.run = run;
    this.step = -1;
    // For each point: how often it has been computed and read, its work, and in how many places it is held.
    this.counts = Object.fromEntries(
      ["computed", "reads", "work", "held"].map((name) => [name, new Int32Array(count)]),
    );
  }

  // The step that is under way once so much work has been done. The last one is the end of the run.
  stepAt(time) {
    let [low, high] = [0, this.run.work.length - 1];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.run.work[middle] > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  startOf(step) {
    return this.run.work[step - 1] ?? 0;
  }

  goTo(step) {
    while (this.step < step) this.apply(++this.step, 1);
    while (this.step > step) this.apply(this.step--, -1);
    this.computing = this.pointsWith(COMPUTE, ADD);
    this.reading = this.pointsWith(READ);
  }

  eventsOf(step) {
    return this.run.events.slice(this.run.starts[step], this.run.starts[step + 1]);
  }

  pointsWith(...kinds) {
    return new Set(this.eventsOf(this.step).filter((event) => kinds.includes(event & 7)).map((event) => event >> 3));
  }

  apply(step, sign) {
    const { computed, reads, work, held } = this.counts;
    for (const event of this.eventsOf(step)) {
      const [point, kind] = [event >> 3, event & 7];
      if (kind === READ) reads[point] += sign;
      if (kind === COMPUTE) computed[point] += sign;
      if (kind === COMPUTE || kind === ADD) work[point] += sign;
      if (kind === HOLD) held[point] += sign;
      if (kind === DROP) held[point] -= sign;
    }
  }

  total(name, tensor) {
    return this.counts[name].subarray(tensor.first, tensor.first + sizeOf(tensor)).reduce((sum, each) => sum + each, 0);
  }
}

// A point's whole-tensor coordinates, from its place in the part that is shown.
export function coordinatesOf(tensor, place) {
  const indices = [];
  for (let axis = tensor.sides.length - 1; axis >= 0; axis--) {
    indices[axis] = tensor.corner[axis] + (place % tensor.sides[axis]);
    place = Math.floor(place / tensor.sides[axis]);
  }
  return indices;
}

// The inverse of `coordinatesOf`. It is null for a point that is not shown.
export function placeOf(tensor, indices) {
  const offsets = tensor.corner.map((start, axis) => indices[axis] - start);
  const isShown = offsets.every((offset, axis) =>
    Number.isInteger(offset) && offset >= 0 && offset < tensor.sides[axis]
  );
  return isShown ? offsets.reduce((place, offset, axis) => place * tensor.sides[axis] + offset, 0) : null;
}
