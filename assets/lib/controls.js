// The small controls and captions that pictures share.
import { button, h } from "./dom.js";

// `onMove` is called while it is dragged, and `onDone` when it is let go.
export function slider({ name, label, low, high, value }, onMove, onDone = () => {}) {
  const input = h("input", { type: "range", min: low, max: high, value, "aria-label": name });
  const output = h("output");
  const set = (to) => {
    input.value = to;
    output.textContent = input.value;
  };
  input.oninput = () => {
    set(input.value);
    onMove();
  };
  input.onchange = onDone;
  set(value);
  const element = h(
    "label.wb-slider",
    label ? [h("code", label), h("span.wb-muted", name)] : h("code", name),
    input,
    output,
  );
  return {
    name,
    element,
    input,
    set,
    get value() {
      return +input.value;
    },
  };
}

// A slider for each parameter of a picture.
export function parameterSliders(specs, onMove, onDone) {
  const sliders = specs.map((spec) => slider(spec, onMove, onDone));
  return {
    sliders,
    element: h(
      ".wb-sliders",
      sliders.map(({ element }) => element),
    ),
    values: () => sliders.map(({ value }) => value),
    selection: () =>
      Object.fromEntries(sliders.filter(({ element }) => !element.hidden).map(({ name, value }) => [name, value])),
    select: (selection) => {
      for (const { name, set } of sliders) if (typeof selection[name] === "number") set(selection[name]);
    },
  };
}

export function zoomButtons(onZoom) {
  return h(
    ".wb-segments.wb-zoom",
    button("−", "Zoom out", () => onZoom(-1)),
    button("+", "Zoom in", () => onZoom(1)),
  );
}

// A key with isl's own text. Its lines break between constraints, not inside them.
export function islText({ label, role, text }) {
  const parts = text.split(/(?<=->|:|;)(?= )|(?= and | or )/).map((part) => h("span", part));
  return h(".wb-set", h(`i.wb-${role}`), h("div", h("span", label), h(".wb-formula", parts)));
}

// The entries of a legend: a dot like those on a grid of points, or a square like a cell.
export const swatch = (kind, text) => h("span", h(`i.wb-key-${kind}`), text);
export const key = (role, text) => h("span.wb-set", h(`i.wb-${role}`), text);
