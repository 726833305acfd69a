// What the pictures share: formulas from views/formulas.py, sharp canvases, and colours.
import { h } from "./dom.js";

const OPERATORS = {
  "+": (a, b) => a + b, "-": (a, b) => a - b, "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / b), "%": (a, b) => a - Math.floor(a / b) * b,
  "&": (a, b) => a & b, "|": (a, b) => a | b, "^": (a, b) => a ^ b, "<<": (a, b) => a << b, ">>": (a, b) => a >> b,
  "<": (a, b) => +(a < b), "<=": (a, b) => +(a <= b), ">": (a, b) => +(a > b), ">=": (a, b) => +(a >= b),
  "==": (a, b) => +(a === b), "!=": (a, b) => +(a !== b), and: (a, b) => a && b, or: (a, b) => a || b,
  min: Math.min, max: Math.max, abs: Math.abs, negate: (a) => -a, "~": (a) => ~a, not: (a) => +!a,
};

// A function from the variables' values to the formula's.
export function evaluator(formula) {
  if (!Array.isArray(formula)) return () => formula;
  const [op, ...operands] = formula;
  if (op === "var") return (values) => values[formula[1]];
  const [a, b, c] = operands.map(evaluator), apply = OPERATORS[op];
  if (op === "if") return (values) => (a(values) ? b(values) : c(values));
  return b ? (values) => apply(a(values), b(values)) : (values) => apply(a(values));
}

const variablesOf = (formula) => (!Array.isArray(formula) ? 0 : formula[0] === "var" ? 1 << formula[1] : formula.slice(1).reduce((all, part) => all | variablesOf(part), 0));

// A formula of two variables at every row and column. Parts that need just one of them are worked out once per value.
export function tabulate(formula, rows, columns) {
  const table = new Int32Array(rows * columns), variables = variablesOf(formula);
  if (variables === 3) {
    const [a, b, c] = formula.slice(1).map((part) => tabulate(part, rows, columns)), apply = OPERATORS[formula[0]];
    if (formula[0] === "+") for (let at = 0; at < table.length; at++) table[at] = a[at] + b[at];
    else for (let at = 0; at < table.length; at++) table[at] = c ? (a[at] ? b[at] : c[at]) : b ? apply(a[at], b[at]) : apply(a[at]);
    return table;
  }
  const value = evaluator(formula), line = Int32Array.from({ length: variables === 2 ? columns : 0 }, (_, column) => value([0, column]));
  for (let row = 0; row < rows; row++)
    if (variables === 2) table.set(line, row * columns);
    else table.fill(value([row, 0]), row * columns, (row + 1) * columns);
  return table;
}

export function sharpCanvas(width, height, label) {
  const canvas = h("canvas", { role: "img", "aria-label": label }), pen = canvas.getContext("2d");
  function resize(...size) {
    const ratio = Math.ceil(window.devicePixelRatio);
    [width, height] = size;
    [canvas.width, canvas.height] = [width * ratio, height * ratio];
    canvas.style.width = `${width}px`;
    pen.scale(ratio, ratio);
    Object.assign(pen, { font: "10px ui-monospace, Menlo, Consolas, monospace", textAlign: "center", textBaseline: "middle" });
  }
  function pointer(event) {
    const box = canvas.getBoundingClientRect(), scale = width / box.width;
    return [(event.clientY - box.top) * scale, (event.clientX - box.left) * scale];
  }
  resize(width, height);
  return { canvas, pen, pointer, resize, clear: () => pen.clearRect(0, 0, width, height) };
}

export function themeColours(element) {
  const style = getComputedStyle(element), read = (name) => style.getPropertyValue(`--wb-${name}`);
  return Object.fromEntries(["text", "muted", "page", "line", "domain", "context", "focus", "bad", "keyword"].map((name) => [name, read(name)]));
}

// Calls `move(rows, columns)` for the arrow keys while the canvas has focus, and keeps them from the stepper and Lab.
export function onArrowKeys(canvas, move) {
  canvas.tabIndex = 0;
  canvas.onkeydown = (event) => {
    const by = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!by) return;
    event.preventDefault();
    event.stopPropagation();
    move(...by);
  };
}

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

// Okabe and Ito's hues stay apart under colour blindness. Four shades of each give one colour per lane or bank.
const HUES = [[86, 180, 233], [230, 159, 0], [0, 158, 115], [204, 121, 167], [240, 228, 66], [50, 130, 200], [213, 94, 0], [150, 150, 150]];
const SHADES = HUES.flatMap((hue) => [0.1, 0.27, 0.44, 0.6].map((white) => hue.map((part) => Math.round(part + (255 - part) * white))));
export const shadeOf = (number) => SHADES[number % 32];
export const hueOf = (number) => SHADES[(number % 8) * 4 + (Math.floor(number / 8) % 4)];
export const css = (colour) => `rgb(${colour})`;
// For threads: the warp's hue, in a shade that changes from lane to lane.
export const shadedHueOf = (number) => SHADES[((number >> 5) % 8) * 4 + ((number + (number >> 2)) % 4)];
export const INK = "#15181e";
