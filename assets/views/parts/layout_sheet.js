// A table of coloured cells: all of it in small, beside a magnified window in which the cells have labels.
import { onArrowKeys, sharpCanvas } from "../../lib/canvas.js";
import { css, INK, themeColours } from "../../lib/colours.js";
import { h } from "../../lib/dom.js";
import { clamp, labelStep, range } from "../../lib/numbers.js";

const LEFT = 28;
const TOP = 16;
const LINE = 11;
const MOST_RINGS = 200;
const WARNING = [150, 45, 0];
const ZOOMS = [0.25, 0.5, 1, 1.5];

// Its `content` has `rows`, `columns`, the `[width, height]` of a `cell`, and four functions of a cell's number:
// `colourAt`, `labelAt`, `copiesAt`, and `isFlagged`, for those to ring in warning.
// `onPoint(cell, isFar)` also tells whether the pointer is on the whole table, and not in the window.
export class Sheet {
  constructor(room, { onPoint, onPick, onStep, onLeave }) {
    Object.assign(this, { room, zoomLevel: 2, top: 0, left: 0, pixels: h("canvas") });
    this.whole = sharpCanvas(1, 1, "The whole tile");
    this.close = sharpCanvas(1, 1, "A magnified part");
    this.element = h(".wb-canvases", this.whole.canvas, this.close.canvas);
    const at = (row, column) =>
      clamp(Math.floor(row), 0, this.content.rows - 1) * this.content.columns +
      clamp(Math.floor(column), 0, this.content.columns - 1);
    const inWhole = (event) => {
      const [y, x] = this.whole.pointer(event);
      return at((y / this.height) * this.content.rows, (x / this.width) * this.content.columns);
    };
    const inWindow = (event) => {
      const [y, x] = this.close.pointer(event);
      return at(
        this.top + clamp((y - TOP) / this.cell[1], 0, this.rows - 1),
        this.left + clamp((x - LEFT) / this.cell[0], 0, this.columns - 1),
      );
    };
    for (const [{ canvas }, under] of [[this.whole, inWhole], [this.close, inWindow]]) {
      canvas.onmousemove = (event) => onPoint(under(event), under === inWhole);
      canvas.onclick = (event) => onPick(under(event));
      canvas.onmouseleave = onLeave;
      onArrowKeys(canvas, (down, across) => {
        const [row, column] = this.placeOf(Math.max(0, this.held ?? this.current));
        onStep(at(row + down, column + across));
      });
    }
  }

  placeOf(cell) {
    return [Math.floor(cell / this.content.columns), cell % this.content.columns];
  }

  show(content) {
    this.content = content;
    const { rows, columns } = content;
    const image = new ImageData(columns, rows);
    const { data } = image;
    this.flagged = [];
    for (let cell = 0, at = 0; cell < rows * columns; cell++, at += 4) {
      const isFlagged = content.isFlagged(cell);
      const colour = isFlagged ? WARNING : content.colourAt(cell);
      if (isFlagged && this.flagged.length < MOST_RINGS) this.flagged.push(cell);
      if (colour) {
        data[at] = colour[0];
        data[at + 1] = colour[1];
        data[at + 2] = colour[2];
        data[at + 3] = 255;
      }
    }
    Object.assign(this.pixels, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
    [this.width, this.height] = [columns, rows].map((count) => Math.min(this.room.whole, count * 20));
    this.whole.resize(this.width, this.height);
    this.zoom(0);
  }

  zoom(by) {
    this.zoomLevel = clamp(this.zoomLevel + by, 0, ZOOMS.length - 1);
    this.cell = this.content.cell.map((length) => Math.round(length * ZOOMS[this.zoomLevel]));
    this.columns = Math.min(this.content.columns, Math.floor(this.room.close / this.cell[0]));
    this.rows = Math.min(this.content.rows, Math.floor((this.room.whole - TOP) / this.cell[1]));
    this.close.resize(LEFT + this.columns * this.cell[0], TOP + this.rows * this.cell[1]);
    this.whole.canvas.hidden = this.rows === this.content.rows && this.columns === this.content.columns;
  }

  // Moves the window onto a cell: always if it `follows`, and else only when the cell is out of sight.
  reveal(cell, follows = false) {
    const [row, column] = this.placeOf(cell);
    this.top = windowStart(row, follows ? null : this.top, this.rows, this.content.rows);
    this.left = windowStart(column, follows ? null : this.left, this.columns, this.content.columns);
    return cell;
  }

  // `current` is the cell pointed at, `marked` its company, and `held` the one that was clicked, if any.
  paint(current, marked, held) {
    Object.assign(this, { current, held });
    if (!this.whole.canvas.hidden) this.paintWhole(marked);
    const { pen } = this.close;
    const [width, height] = this.cell;
    const colours = themeColours(this.element);
    const company = new Set(marked);
    this.close.clear();
    this.paintRulers(colours);
    const rings = [];
    for (let i = 0; i < this.rows; i++) {
      for (let j = 0; j < this.columns; j++) {
        const cell = (this.top + i) * this.content.columns + this.left + j;
        const x = LEFT + j * width;
        const y = TOP + i * height;
        this.paintCell(cell, x, y, colours);
        const isChosen = cell === current || cell === held;
        Object.assign(pen, { strokeStyle: INK, lineWidth: isChosen ? 2.5 : 1 });
        if (isChosen || company.has(cell)) pen.strokeRect(x + 1, y + 1, width - 3, height - 3);
        if (this.content.isFlagged(cell)) rings.push([x - 1, y - 1, width + 1, height + 1]);
      }
    }
    ring(pen, rings);
  }

  paintRulers(colours) {
    const { pen } = this.close;
    const [width, height] = this.cell;
    pen.fillStyle = colours.muted;
    for (const j of range(this.columns)) {
      if ((this.left + j) % labelStep(20, width) === 0) pen.fillText(this.left + j, LEFT + (j + 0.5) * width, 8);
    }
    for (const i of range(this.rows)) {
      if ((this.top + i) % labelStep(12, height) === 0) pen.fillText(this.top + i, LEFT / 2, TOP + (i + 0.5) * height);
    }
  }

  paintCell(cell, x, y, colours) {
    const { pen } = this.close;
    const [width, height] = this.cell;
    const colour = this.content.colourAt(cell);
    pen.fillStyle = colour ? css(colour) : colours.line;
    pen.fillRect(x, y, width - 1, height - 1);
    if (!colour) return;
    pen.fillStyle = INK;
    const lines = ZOOMS[this.zoomLevel] >= 1 ? this.content.labelAt(cell) : [];
    const firstLine = y + height / 2 - ((lines.length - 1) * LINE) / 2;
    lines.forEach((text, line) => pen.fillText(text, x + width / 2 - 0.5, firstLine + line * LINE, width - 2));
    const corner = height / 4;
    if (this.content.copiesAt(cell) > 1) {
      pen.fill(new Path2D(`M${x + width - 1} ${y}v${corner}l${-corner} ${-corner}z`));
    }
  }

  paintWhole(marked) {
    const { pen } = this.whole;
    const width = this.width / this.content.columns;
    const height = this.height / this.content.rows;
    this.whole.clear();
    pen.imageSmoothingEnabled = false;
    pen.drawImage(this.pixels, 0, 0, this.width, this.height);
    pen.fillStyle = pen.strokeStyle = INK;
    // A mark that filled its cell would look like a hole on a dark page.
    const inset = Math.floor(Math.min(width, height) / 4);
    for (const [row, column] of marked.map((cell) => this.placeOf(cell))) {
      pen.fillRect(
        column * width + inset,
        row * height + inset,
        Math.max(1, width - 2 * inset),
        Math.max(1, height - 2 * inset),
      );
    }
    pen.lineWidth = 1.5;
    pen.strokeRect(this.left * width, this.top * height, this.columns * width, this.rows * height);
    const places = this.flagged.map((cell) => this.placeOf(cell));
    ring(pen, places.map(([row, column]) => [(column + 0.5) * width - 6, (row + 0.5) * height - 6, 12, 12]));
  }
}

// Where `shown` of `all` rows or columns start, to have `at` in sight: at `old` if that will do, and else around it.
function windowStart(at, old, shown, all) {
  const isInSight = old !== null && at >= old && at < old + shown;
  const before = shown > 8 ? 4 * Math.floor(shown / 8) : 0;
  const start = clamp(isInSight ? old : at - (at % 4) - before, 0, all - shown);
  return Math.max(start, at - shown + 1);
}

// A ring keeps to the edge of its box, so that it hides no label.
function ring(pen, boxes) {
  pen.beginPath();
  for (const box of boxes) pen.roundRect(...box, 6);
  Object.assign(pen, { strokeStyle: "#ffffff", lineWidth: 4.5 }).stroke();
  Object.assign(pen, { strokeStyle: css(WARNING), lineWidth: 2.5 }).stroke();
}
