// Which lines are related: a statement, those it was made from, and those made from it.
import { codeFrame, codeLine, fillLazily, rowDrawer, standIn } from "../lib/code_view.js";
import { button, choices, h } from "../lib/dom.js";
import { range } from "../lib/numbers.js";

export function familyTree(store) {
  const reach = (ids, next) => {
    const found = new Set(ids);
    for (const id of found) for (const other of next(id) ?? []) found.add(other);
    return found;
  };
  const covers = (id, source, line) => {
    const span = store.origins[id].span;
    return span && span[0] === source && span[1] <= line && line <= span[2];
  };
  const ancestorsOf = (ids) => reach(ids.filter(Boolean), (id) => store.origins[id]?.parents);
  return {
    ancestorsOf,
    relativesOf: (ids) => new Set([...ancestorsOf(ids), ...reach(ids.filter(Boolean), (id) => store.children[id])]),
    writtenAt: (source, line) =>
      Object.keys(store.origins)
        .map(Number)
        .filter((id) => covers(id, source, line)),
    sourceLinesOf: (ids) =>
      new Set(
        [...ids].flatMap((id) => {
          const [source, first, last] = store.origins[id]?.span ?? [0, 1, 0];
          return range(last - first + 1).map((at) => `${source}:${first + at}`);
        }),
      ),
  };
}

export function scrollToLine(
  scroller,
  line = scroller?.querySelector(".wb-related"),
  margin = scroller?.clientHeight / 3,
) {
  if (line) scroller.scrollTop += line.getBoundingClientRect().top - scroller.getBoundingClientRect().top - margin;
}

// Each run of true values, as its `start` and `length`.
function runsOf(flags) {
  const runs = [];
  flags.forEach((flag, at) => {
    if (flag && flags[at - 1]) runs.at(-1).length++;
    else if (flag) runs.push({ start: at, length: 1 });
  });
  return runs;
}

// The user's source beside the final code, which may have other forms to choose from.
export class SourceAndCode {
  // `isMarked(place)` is about a line of the source, and `isChosen(origin)` says whether the reader picked that statement.
  constructor(store, endings, { isMarked, isChosen, onAdded }) {
    Object.assign(this, { store, endings, isMarked, isChosen, onAdded, chosen: 0, relatives: new Set() });
    this.python = h(".wb-code.wb-python", { tabindex: 0 });
    this.code = h(".wb-code.wb-cuda", { tabindex: 0 });
    this.places = h(".wb-switches");
    const choose = (at) => {
      this.chosen = at;
      this.drawCode();
    };
    const forms = endings.length > 1 &&
      choices(
        endings.map(({ name }) => name),
        0,
        choose,
        "wb-switches",
      );
    this.element = h(
      ".wb-ends",
      codeFrame(["your source"], this.python),
      codeFrame([[`the final ${endings[0].name}`, this.places, forms]], this.code),
    );
  }

  // Call it once the element is on the page. The side that holds `clicked` stays where it is.
  reveal(relatives, notes, clicked = null) {
    Object.assign(this, { relatives, notes });
    if (!this.code.contains(clicked)) this.drawCode();
    if (!this.python.contains(clicked)) this.drawSource();
  }

  drawSource() {
    const { sources } = this.store;
    const rows = sources.flatMap(({ name, number, first, lines }) => [
      ...(sources.length > 1 ? [{ name }] : []),
      ...lines.map((text, at) => ({ text, label: first + at, place: `${number}:${first + at}` })),
    ]);
    const draw = ({ name, text, label, place }) => {
      if (!place) return h(".wb-fold", name);
      const line = codeLine(text, label);
      line.dataset.source = place;
      return line;
    };
    fillLazily(
      this.python,
      rows.length,
      (at) => draw(rows[at]),
      rows.findIndex(({ place }) => this.isMarked(place)),
      this.onAdded,
    );
    this.onAdded();
    scrollToLine(this.python);
  }

  // `place` says which run of marked lines to scroll to.
  drawCode(place) {
    const { store, relatives, code } = this;
    const part = store.get(this.endings[this.chosen].part, () => this.reveal(this.relatives, this.notes));
    if (!part || part.refused) {
      code.onscroll = null;
      this.places.replaceChildren();
      return code.replaceChildren(standIn(part));
    }
    const { rows } = store.listings[part.listing];
    const runs = runsOf(rows.map(([, origin]) => relatives.has(origin)));
    // A statement's own code is wanted first, before its barriers and the offsets that were hoisted out of it.
    const isOwn = ([line]) => !/^\s*(const |__syncthreads)/.test(store.lines[line]);
    const weights = runs.map(({ start, length }) => {
      const own = rows.slice(start, start + length).filter(isOwn);
      return own.length + (own.some(([, origin]) => this.isChosen(origin)) ? rows.length : 0);
    });
    place ??= weights.indexOf(Math.max(...weights));
    this.drawPlaces(place, runs.length);
    const related = runs[place]?.start ?? -1;
    const start = related >= 0 ? related : rows.findIndex(([, origin]) => origin);
    fillLazily(code, rows.length, rowDrawer(store, part.listing, { notes: this.notes }), start, this.onAdded);
    this.onAdded();
    const line = [...code.querySelectorAll(".wb-line")].find((each) => +each.firstChild.textContent === start + 1);
    scrollToLine(code, line ?? null, related >= 0 ? code.clientHeight / 5 : 0);
  }

  drawPlaces(place, count) {
    const next = () => {
      this.drawCode((place + 1) % count);
      this.places.firstChild.focus();
    };
    const label = `marked place ${place + 1} of ${count} ▸`;
    this.places.replaceChildren(count > 1 ? button(label, "Go to the next marked place", next) : "");
  }
}
