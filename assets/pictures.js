// Draws any picture from views/pictures.py into `parent`.
import { h } from "./dom.js";
import { domainView } from "./domain_view.js";
import { layoutMap } from "./layout_map.js";

function graphView(picture) {
  // Graphviz wrote this SVG, and it escapes every label.
  const svg = new DOMParser().parseFromString(picture.svg, "image/svg+xml").documentElement;
  return { element: h(".wb-picture.wb-graph", h(".wb-muted", picture.title), svg), paint() {}, select() {} };
}

export function mountPicture(parent, picture, selection, onSelect) {
  const view = { domain: domainView, layout: layoutMap, graph: graphView }[picture.kind](picture, onSelect);
  parent.append(view.element);
  // Colours come from the style sheet, which applies only once the element is on the page.
  const observer = new ResizeObserver(() => { if (view.element.offsetWidth) { observer.disconnect(); view.paint(); } });
  if (!view.element.offsetWidth) observer.observe(view.element);
  view.select(selection);
  return view;
}
