// Two layouts of one tile. They move together, and the element on which they clash keeps its ring.
import { choices, h, press } from "../lib/dom.js";
import { isElementOf, LayoutPane } from "./parts/layout_pane.js";
import { tablesOf } from "./parts/layout_tables.js";
import { ravel, unravel } from "../lib/numbers.js";
import { registerView } from "./registry.js";

function conflictView(picture, onSelect) {
  const { shape } = picture.sides[0];
  const flagged = ravel(picture.element, shape);
  const names = tablesOf(picture.sides[0]).modes.map(({ name }) => name);
  let chosen = flagged;
  const report = () => onSelect({ element: unravel(chosen, shape), colour: panes[0].mode.name });
  const show = (element) => {
    chosen = element;
    panes.forEach((pane) => pane.showElement(element));
  };
  const panes = picture.sides.map(
    (side) => new LayoutPane(side, { whole: 152, close: 206 }, { flagged, onPick: report, onElement: show }),
  );
  const colourBy = choices(names, 0, (at) => {
    colour(at);
    show(chosen);
    report();
  });

  function colour(at) {
    press(colourBy, at);
    for (const pane of panes) pane.arrange({ mode: pane.tables.modes[at] });
  }

  function select({ element, colour: name = "thread" }) {
    colour(Math.max(0, names.indexOf(name)));
    show(isElementOf(element, shape) ? ravel(element, shape) : flagged);
  }

  const side = ({ title, text }, at) =>
    h(".wb-side", h("b", title), panes[at].sheet.element, panes[at].readout, h(".wb-formula", text));
  const heading = h(
    "span",
    h("b", picture.title),
    `. The ring marks (${picture.element.join(", ")}), on which they disagree.`,
  );
  const hasCopies = panes.some(({ tables }) => tables.mostCopies > 1);
  const element = h(
    ".wb-picture.wb-conflict",
    h(".wb-toolbar", heading, h("span.wb-push"), colourBy),
    h(".wb-panels", picture.sides.map(side)),
    h(
      ".wb-legend",
      h("span", "The whole tile, and a part of it magnified."),
      h("span", panes[0].tables.cellKey),
      h("span", "Marked: the same thread's elements."),
      hasCopies && h("span", "◥ held more than once"),
    ),
  );
  return { element, paint: () => panes.forEach((pane) => pane.paint()), select };
}

registerView("conflict", conflictView);
