// The layout map: where each element of a tile is, or the inverse, which element each place holds.
import { h, choices } from "./dom.js";
import { css } from "./canvas.js";
import { counted, press, zoomButtons } from "./controls.js";
import { Sheet, ownerStrip } from "./layout_sheet.js";
import { NOTHING, ravel, tablesOf, unravel } from "./layout_tables.js";
import { registerView } from "./registry.js";

const isElementOf = (indices, shape) =>
  Array.isArray(indices) && indices.length === shape.length && indices.every((index, axis) => Number.isInteger(index) && index >= 0 && index < shape[axis]);

const isBare = (picture) => picture.memory === "shared" && !picture.dtype;

// One layout's canvases and readout. `onElement` hears of the element under the pointer.
function layoutPane(picture, room, { onPick, onElement = () => {}, flagged }) {
  const tables = tablesOf(picture), { elementAt, placeOf } = tables, inWords = (element) => `(${unravel(element, picture.shape).join(", ")})`;
  const pane = { tables, mode: tables.modes.at(picture.threads <= 32 ? 1 : isBare(picture) ? -1 : 0), isInverse: false, place: placeOf[0], element: 0, owner: null, readout: h(".wb-readout") };
  const cellOf = (place) => (pane.isInverse ? place : elementAt[place]), current = () => (pane.isInverse ? pane.place : pane.element);
  const point = (place, element) => Object.assign(pane, { place, element, owner: null }).paint();
  const onPoint = (cell) => { point(...(pane.isInverse ? [cell, elementAt[cell]] : [placeOf[cell], cell])); onElement(pane.element); };
  pane.sheet = new Sheet(room, { onPick, onPoint });
  pane.strip = ownerStrip(tables.owners, tables.ownerName, room.whole + room.close, { onPick, onPoint: (owner) => pane.showOwner(owner) });

  pane.arrange = () => {
    const { mode, isInverse } = pane, columns = isInverse ? tables.placeColumns : tables.columns;
    const colour = (place, element) => (element === NOTHING || place === NOTHING ? null : mode.colour(mode.value(place, element)));
    pane.sheet.show(isInverse ? {
      columns, rows: elementAt.length / columns, cell: [34, 27], copiesAt: (place) => tables.copiesOf(elementAt[place]),
      colourAt: (place) => colour(place, elementAt[place]),
      labelAt(place) {
        const indices = unravel(elementAt[place], picture.shape);
        return indices.length > 1 ? [`${indices.slice(0, -1)},`, `${indices.at(-1)}`] : [`${indices}`];
      },
    } : {
      columns, rows: placeOf.length / columns, cell: picture.memory === "registers" ? [34, 27] : [mode.name === "offset" ? 34 : 17, 18], copiesAt: tables.copiesOf,
      colourAt: (element) => colour(placeOf[element], element),
      labelAt: (element) => tables.label(placeOf[element], element, mode),
    });
    if (current() === NOTHING) Object.assign(pane, isInverse ? { place: 0, element: elementAt[0] } : { place: placeOf[0], element: 0 });
    pane.sheet.reveal(current());
  };

  pane.showElement = (element) => {
    pane.sheet.reveal(Math.max(0, pane.isInverse ? placeOf[element] : element));
    point(placeOf[element], element);
  };

  pane.showOwner = (owner) => {
    const place = tables.ownedBy(owner).find((each) => elementAt[each] !== NOTHING);
    if (place !== undefined) Object.assign(pane, { place, element: elementAt[place] }).sheet.reveal(current());
    Object.assign(pane, { owner }).paint();
  };

  pane.paint = () => {
    const { place, element, owner } = pane, places = element === NOTHING ? [place] : tables.placesOf(element);
    const owned = tables.ownedBy(owner ?? tables.ownerOf(place)).filter((each) => elementAt[each] >= 0);
    pane.sheet.paint(current(), (pane.isInverse && owner === null ? places : owned).map(cellOf), flagged);
    if (pane.strip.canvas.isConnected) pane.strip.paint(pane.mode.ownerColour, new Set(owner === null ? places.map(tables.ownerOf) : [owner]));
    if (owner !== null) {
      const some = owned.slice(0, 6).map((each) => inWords(elementAt[each])).join(", ");
      pane.readout.replaceChildren(h("b", `${tables.ownerName} ${owner}`), ` holds ${counted(owned.length, "element")}${some && ": "}${some}${owned.length > 6 ? ", …" : ""}`);
    } else if (element === NOTHING) pane.readout.replaceChildren(tables.describeEmpty(place));
    else if (place === NOTHING) pane.readout.replaceChildren(h("b", inWords(element)), " is in no register");
    else pane.readout.replaceChildren(h("b", inWords(element)), ` → ${tables.describe([place, ...places.filter((other) => other !== place)])}`);
  };
  pane.arrange();
  return pane;
}

function legendOf({ name, count, colour }) {
  const step = count > 8 ? 4 : 1, swatch = (value) => h("i", { style: `background: ${css(colour(value))}` });
  return Array.from({ length: name === "warp" ? 0 : Math.ceil(count / step) }, (_, group) => {
    const values = Array.from({ length: Math.min(step, count - group * step) }, (_, at) => group * step + at);
    return h("span", values.map(swatch), `${group ? "" : `${name} `}${values[0]}`);
  });
}

function layoutMap(picture, onSelect, extra) {
  const pane = layoutPane(picture, { whole: 232, close: 410 }, { onPick: report }), { tables } = pane, names = tables.modes.map(({ name }) => name);
  const legend = h(".wb-legend"), change = (settings) => { Object.assign(pane, settings); arrange(); pane.paint(); report(); };
  const colourBy = choices(names, 0, (at) => change({ mode: tables.modes[at] }));
  const direction = choices(["tile", "inverse"], 0, (at) => change({ isInverse: at === 1 }));

  function report() {
    const { element } = pane;
    const chosen = pane.owner !== null ? { [tables.ownerName]: pane.owner } : element === NOTHING ? {} : { element: unravel(element, picture.shape) };
    onSelect({ ...chosen, colour: pane.mode.name, inverse: pane.isInverse });
  }

  function caption() {
    press(colourBy, tables.modes.indexOf(pane.mode));
    press(direction, +pane.isInverse);
    const hint = pane.isInverse ? `Each place and its element: ${tables.placeAxes}.` : `Marked: the same ${tables.ownerName}'s elements. Point at a ${tables.ownerName} above.`;
    legend.replaceChildren(...legendOf(pane.mode), h("span", hint), tables.mostCopies > 1 ? h("span", "◥ held more than once") : "");
  }

  function arrange() { pane.arrange(); caption(); }

  function select({ element, colour, inverse = pane.isInverse, [tables.ownerName]: owner }) {
    const settings = { mode: tables.modes[names.indexOf(colour)] ?? pane.mode, isInverse: Boolean(inverse) };
    if (settings.mode !== pane.mode || settings.isInverse !== pane.isInverse) Object.assign(pane, settings).arrange();
    caption();
    if (Number.isInteger(owner) && owner >= 0 && owner < tables.owners) pane.showOwner(owner);
    else pane.showElement(isElementOf(element, picture.shape) ? ravel(element, picture.shape) : 0);
  }

  const zoom = zoomButtons((by) => { pane.sheet.zoom(by); pane.sheet.reveal(pane.sheet.current); pane.paint(); });
  const element = h(".wb-picture.wb-layout",
    h(".wb-toolbar", h("span", h("b", picture.title), ` ${picture.shape.join(" × ")} ${tables.summary}`), extra, h(".wb-toolbar.wb-push", direction, colourBy, zoom)),
    pane.sheet.element, h(".wb-canvases", pane.strip.canvas), legend, pane.readout, h(".wb-formula", picture.text));
  return { element, paint: pane.paint, select };
}

// A layout that belongs to no buffer: its banks depend on a size of element, which the reader chooses.
function bareLayoutMap(picture, onSelect) {
  const SIZES = [1, 2, 4, 8], element = h("div");
  let map, selection = {};
  const report = (chosen) => onSelect((selection = { ...chosen, bytes: +size.value }));
  const size = h("select", { "aria-label": "Size of an element", onchange() { draw(); report(selection); } }, SIZES.map((value) => h("option", `${value}-byte elements`, { value })));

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

// Two layouts of one tile. They move together, and the element on which they clash keeps its ring.
function conflictView(picture, onSelect) {
  const { shape } = picture.sides[0], flagged = ravel(picture.element, shape), names = tablesOf(picture.sides[0]).modes.map(({ name }) => name);
  let chosen = flagged;
  const report = () => onSelect({ element: unravel(chosen, shape), colour: panes[0].mode.name });
  const show = (element) => { chosen = element; panes.forEach((pane) => pane.showElement(element)); };
  const panes = picture.sides.map((side) => layoutPane(side, { whole: 152, close: 206 }, { flagged, onPick: report, onElement: show }));
  const colourBy = choices(names, 0, (at) => { colour(at); show(chosen); report(); });

  function colour(at) {
    press(colourBy, at);
    for (const pane of panes) Object.assign(pane, { mode: pane.tables.modes[at] }).arrange();
  }

  function select({ element, colour: name = "thread" }) {
    colour(Math.max(0, names.indexOf(name)));
    show(isElementOf(element, shape) ? ravel(element, shape) : flagged);
  }

  const element = h(".wb-picture.wb-conflict",
    h(".wb-toolbar", h("span", h("b", picture.title), ` The ring marks (${picture.element.join(", ")}), on which they disagree.`), h("span.wb-push"), colourBy),
    h(".wb-panels", panes.map((pane, at) => h(".wb-side", h("b", picture.sides[at].title), pane.sheet.element, pane.readout, h(".wb-formula", picture.sides[at].text)))));
  return { element, paint: () => panes.forEach((pane) => pane.paint()), select };
}

registerView("layout", (picture, onSelect) => (isBare(picture) ? bareLayoutMap : layoutMap)(picture, onSelect));
registerView("conflict", conflictView);
