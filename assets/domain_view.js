// The domain view: sliders for the parameters, and for each space a small map of it all beside a window of points.
import { h } from "./dom.js";
import { evaluator, sharpCanvas, themeColours, clamp } from "./canvas.js";
import { registerView } from "./registry.js";

const PITCH = 12, MAP = 72, LEFT = 34, TOP = 16;

// Lines should break between constraints, not inside them.
const constraints = (text) => text.split(/(?<=->|:)(?= )|(?= and | or )/).map((part) => h("span", part));

function domainPanel(panel, columnsShown) {
  const rank = panel.axes.length, none = { name: "", low: 0, high: 0 };
  const drawn = [panel.axes.at(-2) ?? none, panel.axes.at(-1) ?? none], lengths = drawn.map(({ low, high }) => high - low + 1);
  const shown = [Math.min(lengths[0], 15), Math.min(lengths[1], columnsShown)], first = drawn.map(({ low }) => low);
  const tests = panel.layers.map(({ test }) => evaluator(test)), corners = panel.corner.map(evaluator);
  const scale = MAP / Math.max(...lengths), mapSize = lengths.map((length) => Math.max(10, Math.round(length * scale)));
  const map = sharpCanvas(mapSize[1], mapSize[0], "The whole space. Click to look elsewhere.");
  const view = sharpCanvas(LEFT + shown[1] * PITCH + 8, TOP + shown[0] * PITCH + 2, `Points of ${panel.title}`);
  const readout = h(".wb-readout");
  let parameters = [], corner = [], hovered = null;

  const lastTwo = (values, fill) => [fill, fill, ...values].slice(-2);
  const pointAt = (row, column) => [...corner.slice(0, -2), ...[row, column].slice(2 - Math.min(rank, 2))];
  const layerAt = (row, column) => {
    const values = [...parameters, ...pointAt(row, column)];
    return tests.findLastIndex((test) => test(values));
  };
  const scrollTo = (axis, start) => { first[axis] = clamp(Math.round(start), drawn[axis].low, drawn[axis].high - shown[axis] + 1); };

  function follow(values) {
    parameters = values;
    corner = corners.map((value) => value(values));
    lastTwo(corner, 0).forEach((at, axis) => {
      const extent = Math.min(shown[axis], lastTwo(panel.box ?? [], 1)[axis]);
      if (at < first[axis] || at + extent > first[axis] + shown[axis]) scrollTo(axis, at - Math.floor((shown[axis] - extent) / 3));
    });
    paint();
  }

  function paintMap(colours) {
    const { pen } = map, cells = lengths.map((length, axis) => Math.min(length, mapSize[axis] >> 1));
    const toPixel = (at, axis) => ((at - drawn[axis].low) / lengths[axis]) * mapSize[axis];
    map.clear();
    for (let i = 0; i < cells[0]; i++)
      for (let j = 0; j < cells[1]; j++) {
        const layer = layerAt(...[i, j].map((cell, axis) => drawn[axis].low + Math.floor((cell * lengths[axis]) / cells[axis])));
        pen.fillStyle = colours[panel.layers[layer]?.role] ?? colours.page;
        pen.fillRect((j * mapSize[1]) / cells[1], (i * mapSize[0]) / cells[0], mapSize[1] / cells[1] + 0.5, mapSize[0] / cells[0] + 0.5);
      }
    const [y, x] = lastTwo(corner, 0).map(toPixel);
    pen.fillStyle = colours[panel.layers.at(-1).role];
    if (panel.layers.length > 1) pen.fillRect(x - 1, y - 1, 4, 4);
    pen.strokeStyle = colours.text;
    pen.strokeRect(toPixel(first[1], 1), toPixel(first[0], 0), (shown[1] / lengths[1]) * mapSize[1], (shown[0] / lengths[0]) * mapSize[0]);
  }

  function paint() {
    const colours = themeColours(readout), { pen } = view, counts = tests.map(() => 0);
    paintMap(colours);
    view.clear();
    Object.assign(pen, { font: "10px ui-monospace, Menlo, Consolas, monospace", textAlign: "center", textBaseline: "middle" });
    for (let i = 0; i < shown[0]; i++)
      for (let j = 0; j < shown[1]; j++) {
        const [row, column] = [first[0] + i, first[1] + j], x = LEFT + (j + 0.5) * PITCH, y = TOP + (i + 0.5) * PITCH;
        const layer = layerAt(row, column), role = panel.layers[layer]?.role;
        pen.fillStyle = colours.muted;
        if (i === 0 && column % 4 === 0) pen.fillText(column, x, 7);
        if (j === 0 && rank > 1 && row % 2 === 0) pen.fillText(row, LEFT / 2, y);
        if (!role) continue;
        counts[layer]++;
        pen.fillStyle = colours[role];
        pen.beginPath();
        if (role === "context") pen.rect(x - 4, y - 4, 8, 8);
        else pen.arc(x, y, role === "focus" ? 4.5 : 2, 0, 7);
        pen.fill();
      }
    if (panel.box && counts.at(-1)) {
      const [[y, x], [height, width]] = [lastTwo(corner, 0), lastTwo(panel.box, 1)];
      pen.strokeStyle = colours.focus;
      pen.strokeRect(LEFT + (x - first[1]) * PITCH - 0.5, TOP + (y - first[0]) * PITCH - 0.5, width * PITCH + 1, height * PITCH + 1);
    }
    const named = (point) => point.map((value, axis) => `${panel.axes[axis].name} = ${value}`).join(", ");
    const box = panel.box ? `, in a box of ${panel.box.join(" × ")}` : "";
    if (hovered) readout.textContent = `${named(pointAt(...hovered))}: ${panel.layers[layerAt(...hovered)]?.label ?? "outside"}`;
    else readout.textContent = counts.at(-1) ? `from ${named(corner)}${box}` : "nothing here for these values";
  }

  view.canvas.onmousemove = (event) => {
    const [y, x] = view.pointer(event);
    hovered = [(y - TOP) / PITCH, (x - LEFT) / PITCH].map((at, axis) => first[axis] + clamp(Math.floor(at), 0, shown[axis] - 1));
    paint();
  };
  view.canvas.onmouseleave = () => { hovered = null; paint(); };
  map.canvas.onmousedown = map.canvas.onmousemove = (event) => {
    if (!event.buttons) return;
    map.pointer(event).forEach((at, axis) => scrollTo(axis, drawn[axis].low + (at / mapSize[axis]) * lengths[axis] - shown[axis] / 2));
    paint();
  };

  const directions = rank > 1 ? `${drawn[0].name} ↓  ${drawn[1].name} →` : `${drawn[1].name} →`;
  const sets = panel.layers.map((layer) => h(".wb-set", h(`i.wb-${layer.role}`), h("div", h("span", layer.label), h(".wb-formula", constraints(layer.text)))));
  const fitsWhole = shown.every((count, axis) => count === lengths[axis]);
  const element = h(".wb-panel", h(".wb-toolbar", h("b", panel.title), h("span.wb-muted", directions)),
    h(".wb-panel-body", h("div", h(".wb-canvases", view.canvas, !fitsWhole && map.canvas), readout), h(".wb-sets", sets)));
  return { element, follow, paint };
}

export function domainView(picture, onSelect) {
  const panels = picture.panels.map((panel) => domainPanel(panel, picture.panels.length > 1 ? 20 : 36));
  const sliders = picture.sliders.map(({ name, label, low, high, value }) => {
    const input = h("input", { type: "range", min: low, max: high, value, "aria-label": name }), output = h("output");
    input.oninput = update;
    input.onchange = () => onSelect(Object.fromEntries(sliders.map((slider) => [slider.name, +slider.input.value])));
    return { name, input, output, element: h("label", h("code", name), label && h("span.wb-muted", label), input, output) };
  });

  function update() {
    for (const { input, output } of sliders) output.textContent = input.value;
    for (const panel of panels) panel.follow(sliders.map(({ input }) => +input.value));
  }

  function select(values) {
    for (const { name, input } of sliders) if (name in values) input.value = values[name];
    update();
  }

  const element = h(".wb-picture.wb-domains", h(".wb-sliders", sliders.map((slider) => slider.element)), h(".wb-panels", panels.map((panel) => panel.element)));
  return { element, paint: update, select };
}

registerView("domain", domainView);
