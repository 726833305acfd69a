// Arithmetic on indices, and numbers as text.

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const product = (numbers) => numbers.reduce((a, b) => a * b, 1);
export const range = (count) => Array.from({ length: count }, (_, at) => at);
export const isIndex = (value, count) => Number.isInteger(value) && value >= 0 && value < count;

// An element's row-major position, and its inverse.
export const ravel = (indices, shape) => indices.reduce((position, index, axis) => position * shape[axis] + index, 0);
export const unravel = (position, shape) =>
  shape.map((extent, axis) => Math.floor(position / product(shape.slice(axis + 1))) % extent);

// On a ruler whose marks are `pitch` apart, every how many get a label that needs `room`: a power of two.
export const labelStep = (room, pitch) => 2 ** Math.max(0, Math.ceil(Math.log2(room / pitch)));

export const grouped = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;
export const percent = (fraction) => `${100 * fraction}%`;
