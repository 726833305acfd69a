// The layout map: where each element of a tile is, or the inverse, which element each place holds.
import { css } from "../lib/colours.js";
import { key, zoomButtons } from "../lib/controls.js";
import { choices, h, press } from "../lib/dom.js";
import { elementBox, isBare, isElementOf, LayoutPane } from "./parts/layout_pane.js";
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
  const box = elementBox(picture.shape, (element) => {
    pane.hold(element === null ? null : pane.spotOfElement(element));
    report();
  });
  const { tables } = pane;
  const names = tables.modes.map(({ name }) => name);
  const legend = h(".wb-legend");
  const advice = h("span.wb-muted.wb-live-only");
  const change = (settings) => {
    pane.arrange(settings);
    pane.paint();
    report();
  };
  const colourBy = choices(names, 0, (at) => change({ mode: tables.modes[at] }));
  const direction = choices(["tile", "inverse"], 0, (at) => change({ isInverse: at === 1 }));

  // What is held, as the keys of a selection. Padding is held only on the screen.
  function heldKeys() {
    const { element = NOTHING, owner = null } = pane.held ?? {};
    if (owner !== null) return { [tables.ownerName]: owner };
    return element === NOTHING ? {} : { element: unravel(element, picture.shape) };
  }

  function report() {
    caption();
    onSelect({ ...heldKeys(), colour: pane.mode.name, inverse: pane.isInverse });
  }

  function caption() {
    const { ownerName, cellKey, placeAxes } = tables;
    press(colourBy, tables.modes.indexOf(pane.mode));
    press(direction, +pane.isInverse);
    box.show(pane.held?.owner === null ? pane.held.element : null);
    advice.textContent = pane.held
      ? "Your choice is kept. Click it again to let go."
      : `Click an element, or a ${ownerName} in the strip, to keep it.`;
    const cells = pane.isInverse
      ? `Each cell is a place, and names its element: ${placeAxes}.`
      : cellKey || `Each cell is an element, and shows its ${pane.mode.name}.`;
    const entries = [
      h("span", `Coloured by ${pane.mode.name}. ${cells}`),
      ...legendOf(pane.mode),
      key("outline", pane.isInverse ? "the chosen places" : `in the same ${ownerName}`),
      pane.hasEmptyCells && key("empty", pane.isInverse ? "holds no element" : "in no register"),
      tables.mostCopies > 1 && h("span", "◥ held more than once"),
      picture.clash && key("flagged", "shares its offset"),
    ];
    legend.replaceChildren(...entries.filter(Boolean));
  }

  function spotOf({ element, [tables.ownerName]: owner }) {
    if (isIndex(owner, tables.owners)) return pane.spotOfOwner(owner);
    return isElementOf(element, picture.shape) ? pane.spotOfElement(ravel(element, picture.shape)) : null;
  }

  function select(selection) {
    const { colour, inverse = pane.isInverse } = selection;
    const settings = { mode: tables.modes[names.indexOf(colour)] ?? pane.mode, isInverse: Boolean(inverse) };
    if (settings.mode !== pane.mode || settings.isInverse !== pane.isInverse) pane.arrange(settings);
    // The reader's own choice comes back too, and says less than the pane knows, such as which copy was clicked.
    const isNew = JSON.stringify(spotOf(selection)) !== JSON.stringify(spotOf(heldKeys()));
    if (isNew) pane.hold(spotOf(selection));
    else pane.paint();
    caption();
  }

  if (picture.clash) {
    Object.assign(pane, spotOf(picture.clash));
    pane.reveal(pane);
  }
  const zoom = zoomButtons((by) => {
    pane.sheet.zoom(by);
    pane.reveal(pane);
    pane.paint();
  });
  const element = h(
    ".wb-picture.wb-layout",
    picture.clash && h(".wb-warning", picture.clash.text),
    h(
      ".wb-toolbar",
      h("span", h("b", picture.shape.join(" × ")), ` ${tables.summary}`),
      extra,
      h(".wb-toolbar.wb-push", direction, colourBy, zoom),
    ),
    pane.sheet.element,
    h(".wb-canvases", pane.strip.canvas),
    pane.readout,
    h(".wb-toolbar", box.element, advice),
    legend,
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
