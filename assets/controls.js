// The small controls and captions that pictures share.
import { h } from "./dom.js";

export const grouped = (number) => number.toLocaleString("en-US");
export const counted = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

// `onMove` is called while it is dragged, and `onDone` when it is let go.
export function slider({ name, label, low, high, value }, onMove, onDone = () => {}) {
  const input = h("input", { type: "range", min: low, max: high, value, "aria-label": name }), output = h("output");
  const set = (to) => { input.value = to; output.textContent = input.value; };
  input.oninput = () => { set(input.value); onMove(); };
  input.onchange = onDone;
  set(value);
  const element = h("label.wb-slider", label ? [h("code", label), h("span.wb-muted", name)] : h("code", name), input, output);
  return { name, element, input, set, get value() { return +input.value; } };
}

// A slider for each parameter of a picture.
export function parameterSliders(specs, onMove, onDone) {
  const sliders = specs.map((spec) => slider(spec, onMove, onDone));
  return {
    sliders,
    element: h(".wb-sliders", sliders.map(({ element }) => element)),
    values: () => sliders.map(({ value }) => value),
    selection: () => Object.fromEntries(sliders.filter(({ element }) => !element.hidden).map(({ name, value }) => [name, value])),
    select: (selection) => sliders.forEach(({ name, set }) => typeof selection[name] === "number" && set(selection[name])),
  };
}

export function zoomButtons(onZoom) {
  const button = (text, title, by) => h("button", text, { title, "aria-label": title, onclick: () => onZoom(by) });
  return h(".wb-segments.wb-zoom", button("−", "Zoom out", -1), button("+", "Zoom in", 1));
}

export const press = (row, at) => [...row.children].forEach((button, index) => button.setAttribute("aria-pressed", index === at));

// A key with isl's own text. Its lines break between constraints, not inside them.
export function islText({ label, role, text }) {
  const parts = text.split(/(?<=->|:|;)(?= )|(?= and | or )/).map((part) => h("span", part));
  return h(".wb-set", h(`i.wb-${role}`), h("div", h("span", label), h(".wb-formula", parts)));
}

export const key = (role, text) => h("span.wb-set", h(`i.wb-${role}`), text);

// An SVG element. Like `h`, it takes attributes and children, and strings stay text.
export function svg(spec, attributes = {}, ...children) {
  const [tag, ...classes] = spec.split("."), element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}
