// The layout map: where each element of a tile is, or the inverse, which element each place holds.
import { css } from "../lib/colours.js";
import { zoomButtons } from "../lib/controls.js";
import { choices, h, press } from "../lib/dom.js";
import { isBare, isElementOf, LayoutPane } from "./parts/layout_pane.js";
import { NOTHING } from "./parts/layout_tables.js";
import { isIndex, range, ravel, unravel } from "../lib/numbers.js";
import { registerView } from "./registry.js";

function legendOf({ name, count, colour }) {
  const step = count > 8 ? 4 : 1;
  const patch = (value) => h("i", { style: `background: ${css(colour(value))}` });
  return range(Math.ceil(count / step)).map((group) => {
    const values = range(count).slice(group * step, (group + 1) * step);
    return h("span", values.map(patch), group ? `${values[0]}` : `${name} 0`);
  });
}

function layoutMap(picture, onSelect, extra) {
  const pane = new LayoutPane(picture, { whole: 232, close: 410 }, { onPick: report });
  const { tables } = pane;
  const names = tables.modes.map(({ name }) => name);
  const legend = h(".wb-legend");
  const change = (settings) => {
    pane.arrange(settings);
    caption();
    pane.paint();
    report();
  };
  const colourBy = choices(names, 0, (at) => change({ mode: tables.modes[at] }));
  const direction = choices(["tile", "inverse"], 0, (at) => change({ isInverse: at === 1 }));

  function report() {
    const { element } = pane;
    const chosen = pane.owner !== null
      ? { [tables.ownerName]: pane.owner }
      : element === NOTHING
      ? {}
      : { element: unravel(element, picture.shape) };
    onSelect({ ...chosen, colour: pane.mode.name, inverse: pane.isInverse });
  }

  function caption() {
    press(colourBy, tables.modes.indexOf(pane.mode));
    press(direction, +pane.isInverse);
    const hint = pane.isInverse
      ? `Each place and its element: ${tables.placeAxes}.`
      : `${tables.cellKey} Marked: the same ${tables.ownerName}'s elements. Point at a ${tables.ownerName} above.`;
    legend.replaceChildren(
      ...legendOf(pane.mode),
      h("span", hint),
      tables.mostCopies > 1 ? h("span", "◥ held more than once") : "",
    );
  }

  function select({ element, colour, inverse = pane.isInverse, [tables.ownerName]: owner }) {
    const settings = { mode: tables.modes[names.indexOf(colour)] ?? pane.mode, isInverse: Boolean(inverse) };
    if (settings.mode !== pane.mode || settings.isInverse !== pane.isInverse) pane.arrange(settings);
    caption();
    if (isIndex(owner, tables.owners)) pane.showOwner(owner);
    else pane.showElement(isElementOf(element, picture.shape) ? ravel(element, picture.shape) : 0);
  }

  const zoom = zoomButtons((by) => {
    pane.sheet.zoom(by);
    pane.sheet.reveal(pane.sheet.current);
    pane.paint();
  });
  const element = h(
    ".wb-picture.wb-layout",
    h(
      ".wb-toolbar",
      h("span", h("b", picture.title), ` ${picture.shape.join(" × ")} ${tables.summary}`),
      extra,
      h(".wb-toolbar.wb-push", direction, colourBy, zoom),
    ),
    pane.sheet.element,
    h(".wb-canvases", pane.strip.canvas),
    legend,
    pane.readout,
    h(".wb-formula", picture.text),
  );
  return { element, paint: () => pane.paint(), select };
}

// A layout that belongs to no buffer: its banks depend on a size of element, which the reader chooses.
function bareLayoutMap(picture, onSelect) {
  const SIZES = [1, 2, 4, 8];
  const element = h("div");
  let map;
  let selection = {};
  const report = (chosen) => {
    selection = { ...chosen, bytes: +size.value };
    onSelect(selection);
  };
  const size = h(
    "select",
    {
      "aria-label": "Size of an element",
      onchange() {
        draw();
        report(selection);
      },
    },
    SIZES.map((value) => h("option", `${value}-byte elements`, { value })),
  );

  function draw() {
    map = layoutMap({ ...picture, bytes: +size.value }, report, size);
    element.replaceChildren(map.element);
    map.select(selection);
  }

  function select(chosen) {
    const bytes = SIZES.includes(chosen.bytes) ? chosen.bytes : map ? +size.value : picture.bytes;
    selection = chosen;
    if (map && bytes === +size.value) return map.select(selection);
    size.value = bytes;
    draw();
  }

  return { element, paint: () => map.paint(), select };
}

registerView("layout", (picture, onSelect) => (isBare(picture) ? bareLayoutMap : layoutMap)(picture, onSelect));
