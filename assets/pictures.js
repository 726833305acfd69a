// Draws any picture from views/pictures.py into `parent`.
import { h } from "./dom.js";
import { VIEWS, registerView } from "./registry.js";
import "./*_view.js";

function graphView(picture) {
  // Graphviz wrote this SVG, and it escapes every label.
  const svg = new DOMParser().parseFromString(picture.svg, "image/svg+xml").documentElement;
  return { element: h(".wb-picture.wb-graph", h(".wb-muted", picture.title), svg), paint() {}, select() {} };
}

registerView("graph", graphView);

export function mountPicture(parent, picture, selection, onSelect, host = { mark() {}, live: false }) {
  const view = VIEWS[picture.kind](picture, onSelect, host);
  parent.append(view.element);
  view.select(selection);
  // Colours come from the style sheet, which applies only once the element is on the page.
  const observer = new ResizeObserver(() => { if (view.element.offsetWidth) { observer.disconnect(); view.paint(); } });
  if (!view.element.offsetWidth) observer.observe(view.element);
  return view;
}
