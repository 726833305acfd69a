// A memory plan: time runs across and offsets run down, so buffers that share bytes sit side by side.
import { css, hueOf } from "../lib/colours.js";
import { h, svg } from "../lib/dom.js";
import { clamp, grouped, isIndex, percent } from "../lib/numbers.js";
import { registerView } from "./registry.js";

const WIDTH = 760;
const HEIGHT = 220;
const LEFT = 60;
const RIGHT = WIDTH - 40;
const TOP = 8;
const RULER = 22;
const LINE = 11;

function gauge({ used, limit }) {
  const verdict = used > limit ? `${grouped(used - limit)} over` : `${Math.round((100 * used) / limit)}% of`;
  return h(
    ".wb-toolbar",
    h(
      ".wb-gauge",
      h(`i.wb-${used > limit ? "focus" : "context"}`, { style: `width: ${percent(Math.min(1, used / limit))}` }),
    ),
    `${verdict} the limit of ${grouped(limit)}`,
  );
}

const tick = (x, y, text) => svg("text.wb-tick", { x, y, "text-anchor": "end" }, text);

// An inner `svg` clips its text to its own box.
const clipped = (box, ...text) => svg("svg", box, ...text);

function tileBox({ name, offset, size, first, last }, at, x, y) {
  const box = {
    x: x(first),
    y: y(offset),
    width: x(last + 1) - x(first),
    height: Math.max(2, y(offset + size) - y(offset)),
  };
  const label = svg("text", { x: 6, y: box.height / 2 }, svg("tspan.wb-strong", {}, name), `  ${grouped(size)}`);
  const patch = svg("rect", { ...box, rx: 3, fill: css(hueOf(at + 16)) });
  return svg("g.wb-live-range", { "data-at": at }, patch, box.height >= LINE && clipped(box, label));
}

// Where each buffer starts, as far as there is room for the labels.
function offsetRuler({ tiles, used }, y) {
  const offsets = [0];
  for (const offset of [...tiles.map((tile) => tile.offset), used].sort((a, b) => a - b)) {
    if (y(offset) - y(offsets.at(-1)) >= LINE) offsets.push(offset);
  }
  return offsets.map((offset) => tick(LEFT - 6, y(offset), grouped(offset)));
}

function timeRuler(moments, x) {
  const box = { y: TOP + HEIGHT + 4, width: x(1) - x(0) - 4, height: RULER - 4 };
  const label = (text, at) => clipped({ ...box, x: x(at) }, svg("text.wb-tick", { x: 0, y: 9 }, `│${text}`));
  return [tick(LEFT - 6, box.y + 9, "time →"), ...(box.width >= 56 ? moments.map(label) : [])];
}

const limitLine = (y) => [
  svg("path.wb-limit", { d: `M${LEFT} ${y}H${RIGHT}` }),
  svg("text.wb-limit", { x: RIGHT + 4, y }, "limit"),
];

function memoryView(picture, onSelect) {
  const { tiles, moments, used, limit, unshared } = picture;
  const count = Math.max(moments.length, ...tiles.map(({ last }) => last + 1), 1);
  const showsLimit = limit !== null && limit < 1.5 * used;
  const end = Math.max(1, used, showsLimit ? limit : 0);
  const x = (moment) => LEFT + (moment * (RIGHT - LEFT)) / count;
  const y = (offset) => TOP + (offset * HEIGHT) / end;
  const readout = h(".wb-readout");
  let selection = {};

  const boxes = tiles.map((tile, at) => tileBox(tile, at, x, y));
  const cursor = svg("rect.wb-cursor", { y: TOP, height: HEIGHT, width: x(1) - x(0) });
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${WIDTH} ${TOP + HEIGHT + RULER}`,
      width: WIDTH,
      role: "img",
      "aria-label": "Offsets against live ranges",
    },
    svg("rect.wb-field", { x: LEFT, y: TOP, width: RIGHT - LEFT, height: HEIGHT }),
    offsetRuler(picture, y),
    boxes,
    cursor,
    showsLimit && limitLine(y(limit)),
    timeRuler(moments, x),
  );

  function show({ buffer, moment }) {
    const tile = tiles.find(({ name }) => name === buffer);
    const isMoment = isIndex(moment, count);
    const live = tiles
      .filter(({ first, last }) => first <= moment && moment <= last)
      .reduce((sum, { size }) => sum + size, 0);
    boxes.forEach((box, at) => box.classList.toggle("wb-chosen", tiles[at] === tile));
    cursor.setAttribute("x", isMoment ? x(moment) : -WIDTH);
    readout.replaceChildren(
      h(
        "div",
        tile
          ? [h("b", tile.name), `: ${grouped(tile.size)} bytes from offset ${grouped(tile.offset)}`]
          : h("span.wb-muted", "Point at a buffer."),
      ),
      h(".wb-clipped", isMoment ? [`${grouped(live)} bytes live at `, h("code", moments[moment] ?? moment)] : "\u00a0"),
    );
  }

  function under(event) {
    const box = drawing.getBoundingClientRect();
    const across = ((event.clientX - box.left) * WIDTH) / box.width;
    const moment = Math.floor((across - LEFT) / (x(1) - x(0)));
    return {
      buffer: tiles[event.target.closest(".wb-live-range")?.dataset.at]?.name ?? null,
      moment: clamp(moment, 0, count - 1),
    };
  }

  drawing.onmousemove = (event) => show(under(event));
  drawing.onmouseleave = () => show(selection);
  drawing.onclick = (event) => {
    selection = under(event);
    onSelect(selection);
  };
  const saving = unshared > used ? `, where ${grouped(unshared)} would be needed without reuse` : "";
  const element = h(
    ".wb-picture.wb-memory",
    h("div", h("b", picture.title), `: ${grouped(used)} bytes${saving}`),
    limit !== null && gauge(picture),
    h(".wb-drawing", drawing),
    readout,
  );
  return {
    element,
    select(chosen) {
      selection = chosen;
      show(chosen);
    },
  };
}

registerView("memory", memoryView);
