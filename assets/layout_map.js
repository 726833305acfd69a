// The layout map: the whole tile in colour, and a magnified window that names each element's place.
import { h, choices } from "./dom.js";
import { evaluator, sharpCanvas, themeColours, clamp, shadeOf, hueOf, css } from "./canvas.js";
import { registerView } from "./registry.js";

function unravel(number, shape) {
  const indices = Array(shape.length);
  for (let axis = shape.length - 1; axis >= 0; number = Math.floor(number / shape[axis--])) indices[axis] = number % shape[axis];
  return indices;
}

function inRegisters(picture, count) {
  const element = evaluator(picture.element), valid = evaluator(picture.valid);
  const { threads, registers } = picture, held = new Int32Array(threads * registers).fill(-1);
  const threadOf = new Int32Array(count), registerOf = new Int32Array(count), copies = new Int32Array(count), place = [0, 0];
  for (place[0] = 0; place[0] < threads; place[0]++)
    for (place[1] = 0; place[1] < registers; place[1]++) {
      if (!valid(place)) continue;
      const at = (held[place[0] * registers + place[1]] = element(place));
      if (!copies[at]++) { threadOf[at] = place[0]; registerOf[at] = place[1]; }
    }
  const heldBy = (thread) => held.subarray(thread * registers, (thread + 1) * registers);
  return {
    modes: [
      { name: "warp", value: (at) => threadOf[at] >> 5, colour: hueOf, count: Math.ceil(threads / 32) },
      { name: "lane", value: (at) => threadOf[at] % 32, colour: shadeOf, count: Math.min(32, threads) },
      { name: "register", value: (at) => registerOf[at], colour: shadeOf, count: Math.min(32, registers) },
    ],
    label: (at) => [`t${threadOf[at]}${copies[at] > 1 ? "+" : ""}`, `r${registerOf[at]}`],
    dotted: (at) => heldBy(threadOf[at]).filter((other) => other >= 0),
    together: (at, other) => heldBy(threadOf[at]).includes(other),
    togetherMeans: "Marked: the same thread's elements.",
    describe(at) {
      const thread = threadOf[at], others = [...Array(threads).keys()].filter((other) => other !== thread && copies[at] > 1 && heldBy(other).includes(at));
      const more = others.length ? `, and copies in threads ${others.slice(0, 7).join(", ")}${others.length > 7 ? "…" : ""}` : "";
      return `thread ${thread} (warp ${thread >> 5}, lane ${thread % 32}), register ${registerOf[at]}${more}`;
    },
  };
}

function inSharedMemory(picture, count) {
  const offset = evaluator(picture.offset);
  const bytes = Int32Array.from({ length: count }, (_, at) => offset(unravel(at, picture.shape)) * picture.bytes);
  const bank = (byte) => (byte >> 2) % 32;
  const modes = [{ name: "bank", value: (at) => bank(bytes[at]), colour: shadeOf, count: 32 }];
  if (bytes.some((byte, at) => byte !== at * picture.bytes))
    modes.push({ name: "bank if row-major", value: (at) => bank(at * picture.bytes), colour: shadeOf, count: 32 });
  return {
    modes,
    label: (at, mode) => [`${mode.value(at)}`],
    dotted: () => [],
    together: (at, other, mode) => mode.value(at) === mode.value(other),
    togetherMeans: "Marked: the same bank.",
    describe: (at, mode) => `bank ${mode.value(at)}, byte ${mode === modes[0] ? bytes[at] : at * picture.bytes}`,
  };
}

export function layoutMap(picture, onSelect) {
  const count = picture.shape.reduce((a, b) => a * b, 1), columns = picture.shape.at(-1) ?? 1, rows = count / columns;
  const isShared = picture.memory === "shared", places = (isShared ? inSharedMemory : inRegisters)(picture, count);
  const lens = isShared ? { rows: 12, columns: 24, width: 17, height: 18 } : { rows: 8, columns: 12, width: 34, height: 27 };
  [lens.rows, lens.columns] = [Math.min(lens.rows, rows), Math.min(lens.columns, columns)];
  const size = { width: Math.min(232, columns * 20), height: Math.min(232, rows * 20) }, margin = 26;
  const whole = sharpCanvas(size.width, size.height, `All of ${picture.title}`);
  const close = sharpCanvas(margin + lens.columns * lens.width, 16 + lens.rows * lens.height, "A magnified part");
  const readout = h(".wb-readout"), legend = h(".wb-legend"), pixels = h("canvas", { width: columns, height: rows });
  let mode = places.modes[!isShared && picture.threads <= 32 ? 1 : 0], row = 0, column = 0, top = 0, left = 0;

  function moveTo(newRow, newColumn, recentre) {
    [row, column] = [clamp(Math.floor(newRow), 0, rows - 1), clamp(Math.floor(newColumn), 0, columns - 1)];
    if (recentre) {
      top = clamp(row - (row % 4) - (lens.rows > 8 ? 4 : 0), 0, rows - lens.rows);
      left = clamp(column - (column % 4) - 4, 0, columns - lens.columns);
    }
    paint();
  }

  function paintColours() {
    const image = new ImageData(columns, rows);
    image.data.fill(255);
    for (let at = 0; at < count; at++) {
      const colour = mode.colour(mode.value(at));
      for (let part = 0; part < 3; part++) image.data[at * 4 + part] = colour[part];
    }
    pixels.getContext("2d").putImageData(image, 0, 0);
    const step = mode.count > 8 ? 4 : 1, swatch = (value) => h("i", { style: `background: ${css(mode.colour(value))}` });
    legend.replaceChildren(...Array.from({ length: Math.ceil(mode.count / step) }, (_, group) => {
      const values = Array.from({ length: Math.min(step, mode.count - group * step) }, (_, at) => group * step + at);
      return h("span", values.map(swatch), step > 1 ? `${values[0]}` : `${mode.name} ${values[0]}`);
    }));
  }

  function paint() {
    const colours = themeColours(readout), chosen = row * columns + column;
    const [cellWidth, cellHeight] = [size.width / columns, size.height / rows];
    whole.pen.imageSmoothingEnabled = false;
    whole.pen.drawImage(pixels, 0, 0, size.width, size.height);
    whole.pen.fillStyle = whole.pen.strokeStyle = "#15181e";
    for (const at of places.dotted(chosen)) whole.pen.fillRect((at % columns) * cellWidth, Math.floor(at / columns) * cellHeight, cellWidth, cellHeight);
    whole.pen.lineWidth = 1.5;
    whole.pen.strokeRect(left * cellWidth, top * cellHeight, lens.columns * cellWidth, lens.rows * cellHeight);

    const { pen } = close;
    close.clear();
    Object.assign(pen, { font: "10px ui-monospace, Menlo, Consolas, monospace", textAlign: "center", textBaseline: "middle" });
    for (let i = 0; i < lens.rows; i++)
      for (let j = 0; j < lens.columns; j++) {
        const at = (top + i) * columns + left + j, x = margin + j * lens.width, y = 16 + i * lens.height;
        pen.fillStyle = colours.muted;
        if (i === 0 && (lens.width > 20 || (left + j) % 2 === 0)) pen.fillText(left + j, x + lens.width / 2, 8);
        if (j === 0) pen.fillText(top + i, margin / 2, y + lens.height / 2);
        pen.fillStyle = css(mode.colour(mode.value(at)));
        pen.fillRect(x, y, lens.width - 1, lens.height - 1);
        pen.fillStyle = pen.strokeStyle = "#15181e";
        places.label(at, mode).forEach((text, line, all) => pen.fillText(text, x + lens.width / 2 - 0.5, y + lens.height / 2 + (line - (all.length - 1) / 2) * 11));
        pen.lineWidth = at === chosen ? 2.5 : 1;
        if (places.together(chosen, at, mode)) pen.strokeRect(x + 1, y + 1, lens.width - 3, lens.height - 3);
      }
    readout.replaceChildren(h("b", `(${unravel(chosen, picture.shape).join(", ")})`), ` → ${places.describe(chosen, mode)}. `, h("span.wb-muted", places.togetherMeans));
  }

  const report = () => onSelect({ element: unravel(row * columns + column, picture.shape) });
  whole.canvas.onmousemove = (event) => {
    const [y, x] = whole.pointer(event);
    moveTo((y / size.height) * rows, (x / size.width) * columns, true);
  };
  close.canvas.onmousemove = (event) => {
    const [y, x] = close.pointer(event);
    moveTo(top + clamp((y - 16) / lens.height, 0, lens.rows - 1), left + clamp((x - margin) / lens.width, 0, lens.columns - 1), false);
  };
  whole.canvas.onclick = close.canvas.onclick = report;
  close.canvas.tabIndex = 0;
  close.canvas.onkeydown = (event) => {
    const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
    if (!move) return;
    event.preventDefault();
    event.stopPropagation();
    moveTo(row + move[0], column + move[1], true);
    report();
  };

  function select({ element = [] }) {
    const at = element.reduce((number, index, axis) => number * picture.shape[axis] + index, 0);
    moveTo(at / columns, at % columns, true);
  }

  const where = isShared ? "in shared memory" : `on ${picture.threads} threads, ${picture.registers} registers each`;
  const colourBy = choices(places.modes.map(({ name }) => name), places.modes.indexOf(mode), (at) => { mode = places.modes[at]; paintColours(); paint(); });
  const element = h(".wb-picture.wb-layout",
    h(".wb-toolbar", h("span", h("b", picture.title), ` ${picture.shape.join(" × ")} ${where}`), h("span.wb-push.wb-muted", "colour by"), colourBy),
    h(".wb-canvases", whole.canvas, close.canvas), legend, readout, h(".wb-formula", picture.text));
  paintColours();
  return { element, paint, select };
}

registerView("layout", layoutMap);
