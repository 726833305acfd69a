// One layout's canvases and readout: the tile with the place of each element, or inversely each place's element.
import { h } from "../../lib/dom.js";
import { Sheet } from "./layout_sheet.js";
import { NOTHING, tablesOf } from "./layout_tables.js";
import { counted, isIndex, unravel } from "../../lib/numbers.js";
import { ownerStrip } from "./owner_strip.js";

const TWO_LINE_CELL = [34, 27];
const LISTED_ELEMENTS = 6;

export const isElementOf = (indices, shape) =>
  Array.isArray(indices) &&
  indices.length === shape.length &&
  indices.every((index, axis) => isIndex(index, shape[axis]));

// Whether it belongs to no buffer, so that nothing says how large its elements are.
export const isBare = (picture) => picture.memory === "shared" && !picture.dtype;

function firstMode(picture, modes) {
  if (picture.threads <= 32) return modes.find(({ name }) => name === "thread");
  return isBare(picture) ? modes.find(({ name }) => name === "offset") : modes[0];
}

export class LayoutPane {
  // `onElement` hears of the element under the pointer, and `flagged` is one to ring.
  constructor(picture, room, { onPick, onElement = () => {}, flagged }) {
    const tables = tablesOf(picture);
    Object.assign(this, { picture, tables, flagged, mode: firstMode(picture, tables.modes), isInverse: false });
    Object.assign(this, { place: tables.placeOf[0], element: 0, owner: null, readout: h(".wb-readout") });
    const onPoint = (cell) => {
      if (this.isInverse) this.point(cell, tables.elementAt[cell]);
      else this.point(tables.placeOf[cell], cell);
      onElement(this.element);
    };
    this.sheet = new Sheet(room, { onPick, onPoint });
    this.strip = ownerStrip(tables.owners, tables.ownerName, room.whole + room.close, {
      onPick,
      onPoint: (owner) => this.showOwner(owner),
    });
    this.arrange();
  }

  // The cell of the sheet that is pointed at.
  get current() {
    return this.isInverse ? this.place : this.element;
  }

  // Fills the sheet again, with another `mode` or `isInverse`.
  arrange(settings = {}) {
    Object.assign(this, settings);
    this.sheet.show(this.isInverse ? this.byPlace() : this.byElement());
    if (this.current === NOTHING) {
      this.place = this.isInverse ? 0 : this.tables.placeOf[0];
      this.element = this.isInverse ? this.tables.elementAt[0] : 0;
    }
    this.sheet.reveal(this.current);
  }

  byElement() {
    const { mode, picture, tables } = this;
    const { columns, placeOf } = tables;
    return {
      columns,
      rows: placeOf.length / columns,
      cell: picture.memory === "registers" ? TWO_LINE_CELL : [mode.name === "offset" ? 34 : 17, 18],
      copiesAt: tables.copiesOf,
      colourAt: (element) => this.colourOf(placeOf[element], element),
      labelAt: (element) => tables.label(placeOf[element], element, mode),
    };
  }

  byPlace() {
    const { elementAt, placeColumns, copiesOf } = this.tables;
    return {
      columns: placeColumns,
      rows: elementAt.length / placeColumns,
      cell: TWO_LINE_CELL,
      copiesAt: (place) => copiesOf(elementAt[place]),
      colourAt: (place) => this.colourOf(place, elementAt[place]),
      labelAt: (place) => {
        const indices = unravel(elementAt[place], this.picture.shape);
        return indices.length > 1 ? [`${indices.slice(0, -1)},`, `${indices.at(-1)}`] : [`${indices}`];
      },
    };
  }

  colourOf(place, element) {
    return element === NOTHING || place === NOTHING ? null : this.mode.colour(this.mode.value(place, element));
  }

  point(place, element) {
    Object.assign(this, { place, element, owner: null });
    this.paint();
  }

  showElement(element) {
    const place = this.tables.placeOf[element];
    this.sheet.reveal(Math.max(0, this.isInverse ? place : element));
    this.point(place, element);
  }

  showOwner(owner) {
    const [place] = this.filledPlacesOf(owner);
    if (place !== undefined) {
      Object.assign(this, { place, element: this.tables.elementAt[place] });
      this.sheet.reveal(this.current);
    }
    this.owner = owner;
    this.paint();
  }

  filledPlacesOf(owner) {
    return this.tables.ownedBy(owner).filter((place) => this.tables.elementAt[place] >= 0);
  }

  paint() {
    const { tables, place, element, owner, isInverse } = this;
    const copies = element === NOTHING ? [place] : tables.placesOf(element);
    const owned = this.filledPlacesOf(owner ?? tables.ownerOf(place));
    const marked = isInverse && owner === null ? copies : owned;
    this.sheet.paint(this.current, isInverse ? marked : marked.map((each) => tables.elementAt[each]), this.flagged);
    if (this.strip.canvas.isConnected) {
      this.strip.paint(this.mode.ownerColour, new Set(owner === null ? copies.map(tables.ownerOf) : [owner]));
    }
    this.readout.replaceChildren(...(owner === null ? this.describeElement(copies) : this.describeOwner(owned)));
  }

  describeElement(copies) {
    const { tables, place, element } = this;
    if (element === NOTHING) return [tables.describeEmpty(place)];
    const name = h("b", this.inWords(element));
    if (place === NOTHING) return [name, " is in no register"];
    return [name, ` → ${tables.describe([place, ...copies.filter((other) => other !== place)])}`];
  }

  describeOwner(owned) {
    const some = owned.slice(0, LISTED_ELEMENTS).map((place) => this.inWords(this.tables.elementAt[place]));
    if (owned.length > some.length) some.push("…");
    const list = some.length ? `: ${some.join(", ")}` : "";
    return [h("b", `${this.tables.ownerName} ${this.owner}`), ` holds ${counted(owned.length, "element")}${list}`];
  }

  inWords(element) {
    return `(${unravel(element, this.picture.shape).join(", ")})`;
  }
}
