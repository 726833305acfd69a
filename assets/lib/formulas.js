// Evaluates the formulas of views/formulas.py: a number, `["var", position]`, or `[operator, ...operands]`.
import { range } from "./numbers.js";

// prettier-ignore
const OPERATORS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "//": (a, b) => Math.floor(a / b),
  "%": (a, b) => a - Math.floor(a / b) * b,
  "&": (a, b) => a & b,
  "|": (a, b) => a | b,
  "^": (a, b) => a ^ b,
  "<<": (a, b) => a << b,
  ">>": (a, b) => a >> b,
  "<": (a, b) => +(a < b),
  "<=": (a, b) => +(a <= b),
  ">": (a, b) => +(a > b),
  ">=": (a, b) => +(a >= b),
  "==": (a, b) => +(a === b),
  "!=": (a, b) => +(a !== b),
  and: (a, b) => a && b,
  or: (a, b) => a || b,
  ceildiv: (a, b) => Math.ceil(a / b),
  min: Math.min,
  max: Math.max,
  abs: Math.abs,
  negate: (a) => -a,
  "~": (a) => ~a,
  not: (a) => +!a,
};

// A function from the variables' values to the formula's.
export function evaluator(formula) {
  if (!Array.isArray(formula)) return () => formula;
  const [op, ...operands] = formula;
  if (op === "var") return (values) => values[formula[1]];
  const [a, b, c] = operands.map(evaluator);
  const apply = OPERATORS[op];
  if (op === "if") return (values) => (a(values) ? b(values) : c(values));
  return b ? (values) => apply(a(values), b(values)) : (values) => apply(a(values));
}

function uses(formula, variable) {
  if (!Array.isArray(formula)) return false;
  const [op, ...operands] = formula;
  return op === "var" ? operands[0] === variable : operands.some((operand) => uses(operand, variable));
}

const ROW = 0;
const COLUMN = 1;

// A formula of two variables at every row and column. Parts that need just one of them are worked out once per value.
export function tabulate(formula, rows, columns) {
  const table = new Int32Array(rows * columns);
  if (!uses(formula, COLUMN)) {
    const value = evaluator(formula);
    for (let row = 0; row < rows; row++) table.fill(value([row, 0]), row * columns, (row + 1) * columns);
  } else if (!uses(formula, ROW)) {
    const value = evaluator(formula);
    const line = Int32Array.from(range(columns), (column) => value([0, column]));
    for (let row = 0; row < rows; row++) table.set(line, row * columns);
  } else {
    const [op, ...operands] = formula;
    combine(table, op, ...operands.map((operand) => tabulate(operand, rows, columns)));
  }
  return table;
}

// A table may have millions of entries, and most operators are sums, so those get a loop without a call.
function combine(table, op, a, b, c) {
  const apply = OPERATORS[op];
  const { length } = table;
  if (op === "+") { for (let at = 0; at < length; at++) table[at] = a[at] + b[at]; }
  else if (op === "if") { for (let at = 0; at < length; at++) table[at] = a[at] ? b[at] : c[at]; }
  else for (let at = 0; at < length; at++) table[at] = apply(a[at], b?.[at]);
}
