// Which lines are related: a statement, those it was made from, and those made from it.
import { codeFrame, codeLine, fillLazily, rowDrawer, standIn } from "../lib/code_view.js";
import { choices, h } from "../lib/dom.js";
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

// Where the longest run of true values starts, or -1.
// A statement's own code is longer than the offsets that were hoisted out of it.
function longestRun(flags) {
  let best = -1;
  let longest = 0;
  let length = 0;
  flags.forEach((flag, at) => {
    length = flag ? length + 1 : 0;
    if (length > longest) [best, longest] = [at - length + 1, length];
  });
  return best;
}

// The user's source beside the final code, which may have other forms to choose from.
export class SourceAndCode {
  constructor(store, endings, isMarked, onAdded) {
    Object.assign(this, { store, endings, isMarked, onAdded, chosen: 0, relatives: new Set(), notes: undefined });
    this.python = h(".wb-code.wb-python");
    this.code = h(".wb-code.wb-cuda");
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
      codeFrame([[`the final ${endings[0].name}`, forms]], this.code),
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

  drawCode() {
    const { store, relatives, code } = this;
    const part = store.get(this.endings[this.chosen].part, () => this.reveal(this.relatives, this.notes));
    if (!part || part.refused) {
      code.onscroll = null;
      return code.replaceChildren(standIn(part));
    }
    const { rows } = store.listings[part.listing];
    const related = longestRun(rows.map(([, origin]) => relatives.has(origin)));
    const start = related >= 0 ? related : rows.findIndex(([, origin]) => origin);
    fillLazily(code, rows.length, rowDrawer(store, part.listing, { notes: this.notes }), start, this.onAdded);
    this.onAdded();
    const line = [...code.querySelectorAll(".wb-line")].find((each) => +each.firstChild.textContent === start + 1);
    scrollToLine(code, line ?? null, related >= 0 ? code.clientHeight / 5 : 0);
  }
}
