// One buffer of the execution view: its values as colours, with what the last statement read and wrote outlined.
import { FULL_TURN, sharpCanvas } from "../../lib/canvas.js";
import { themeColours } from "../../lib/colours.js";
import { h } from "../../lib/dom.js";
import { clamp, product, unravel } from "../../lib/numbers.js";

const UNSET = 1;
const READ = 2;
const WRITTEN = 4;
const OWN = 8;
const NEGATIVE = [47, 134, 221];
const POSITIVE = [232, 121, 12];

export const decoded = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

// `chosen` is the position of an element to ring. A local buffer lies on its side, so that threads run across.
export function heatMap(tile, { chosen, onHover, onChoose }) {
  const { top, left, rows, columns, pitch } = tile.window;
  const isLocal = tile.scope === "local";
  const values = decoded(tile.values, Float32Array);
  const flags = decoded(tile.flags, Uint8Array);
  const [across, down] = isLocal ? [rows, columns] : [columns, rows];
  const cell = clamp(Math.floor(Math.min(256 / across, 160 / down) * 2) / 2, 1.5, 12);
  const tall = isLocal ? clamp(Math.floor(128 / down), 1, 12) : clamp(Math.floor(36 / down), cell, 12);
  const { canvas, pen, pointer, clear } = sharpCanvas(across * cell, down * tall, `The contents of ${tile.name}`);
  const slot = (x, y) => (isLocal ? x * columns + y : y * columns + x);
  const position = (at) => (top + Math.floor(at / columns)) * pitch + left + (at % columns);
  const count = product(tile.shape);
  const under = (event) => {
    const [y, x] = pointer(event);
    return slot(clamp(Math.floor(x / cell), 0, across - 1), clamp(Math.floor(y / tall), 0, down - 1));
  };
  canvas.onmousemove = (event) => {
    const at = under(event);
    const indices = unravel(position(at), tile.shape);
    const owner = isLocal ? ` of thread ${indices.shift()}` : "";
    const value = flags[at] & UNSET ? "has not been written" : `= ${Number(values[at].toPrecision(6))}`;
    onHover(
      position(at) < count ? `${tile.name}${indices.length ? `[${indices.join(", ")}]` : ""}${owner} ${value}` : "",
    );
  };
  canvas.onmouseleave = () => onHover("");
  canvas.onclick = (event) => position(under(event)) < count && onChoose(position(under(event)));

  const eachCell = (visit) => {
    for (let y = 0; y < down; y++) for (let x = 0; x < across; x++) visit(slot(x, y), x, y);
  };

  function outline(flag, colour) {
    const has = (x, y) => x >= 0 && y >= 0 && x < across && y < down && flags[slot(x, y)] & flag;
    pen.fillStyle = colour;
    eachCell((_at, x, y) => {
      if (!has(x, y)) return;
      const a = x * cell;
      const b = y * tall;
      const thick = cell < 3 ? 0.5 : 1;
      if (!has(x - 1, y)) pen.fillRect(a, b, thick, tall);
      if (!has(x + 1, y)) pen.fillRect(a + cell - thick, b, thick, tall);
      if (!has(x, y - 1)) pen.fillRect(a, b, cell, thick);
      if (!has(x, y + 1)) pen.fillRect(a, b + tall - thick, cell, thick);
    });
  }

  const touched = flags.reduce((all, each) => all | each, 0);

  function paint() {
    const colours = themeColours(canvas);
    const largest = values.reduce(
      (most, value, at) => (Number.isFinite(value) && !(flags[at] & UNSET) ? Math.max(most, Math.abs(value)) : most),
      1e-30,
    );
    clear();
    eachCell((at, x, y) => {
      if (flags[at] & UNSET) return;
      // What the statement left alone fades, so that what it touched stands out.
      const value = values[at];
      const fade = touched & (READ | WRITTEN) && !(flags[at] & (READ | WRITTEN)) ? 0.35 : 1;
      pen.fillStyle = colours.page;
      pen.fillRect(x * cell, y * tall, cell, tall);
      const strength = value === 0 ? 0 : (0.1 + 0.9 * Math.sqrt(Math.abs(value) / largest)) * fade;
      pen.fillStyle = Number.isFinite(value) ? `rgba(${value < 0 ? NEGATIVE : POSITIVE}, ${strength})` : "#b03fd0";
      pen.fillRect(x * cell, y * tall, cell, tall);
    });
    outline(READ | WRITTEN, colours.muted);
    outline(OWN, colours.text);
    eachCell((at, x, y) => {
      if (position(at) !== chosen) return;
      Object.assign(pen, { strokeStyle: colours.text, lineWidth: 1.5 });
      pen.beginPath();
      pen.arc((x + 0.5) * cell, (y + 0.5) * tall, Math.max(cell, tall) / 2 + 4, 0, FULL_TURN);
      pen.stroke();
    });
  }

  const verb = [touched & READ && "read", touched & WRITTEN && "written"].filter(Boolean).join(", ");
  const caption = h(
    "figcaption",
    h("b", tile.name),
    h("span.wb-muted", ` ${tile.scope}`),
    h("span.wb-verb", verb),
    h(".wb-muted", tile.caption),
  );
  return { element: h("figure.wb-heat-map", { "data-buffer": tile.name }, caption, canvas), paint };
}
