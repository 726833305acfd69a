// Lines of code, alone or as a side-by-side diff, from views/listings.py.
import { h } from "./dom.js";

const CONTEXT = 1, BATCH = 60;

// One line, cut wherever its colour, a changed token or a search hit starts or ends.
export function codeLine(data, [number, origin], label, changed = [], search = "") {
  const [text, ...styles] = data.lines[number], characters = [...text], ranges = changed.map(([start, stop]) => [start, stop, "changed"]);
  for (let at = 0; at < styles.length; at += 3) ranges.push(styles.slice(at, at + 3));
  for (let at = search ? text.indexOf(search) : -1; at >= 0; at = text.indexOf(search, at + 1)) ranges.push([at, at + search.length, "hit"]);
  const indent = Math.max(0, text.search(/\S/));
  const cuts = [...new Set([indent, characters.length, ...ranges.flatMap(([start, stop]) => [start, stop])])].filter((at) => at >= indent).sort((a, b) => a - b);
  const pieces = cuts.slice(1).map((stop, at) => {
    const piece = characters.slice(cuts[at], stop).join("");
    const classes = ranges.filter((range) => range[0] <= cuts[at] && stop <= range[1]).map((range) => `.wb-${range[2]}`);
    return classes.length ? h(`span${classes.join("")}`, piece) : piece;
  });
  // Half-width indentation leaves room for deep nests, and a wrapped line hangs under its own start.
  const code = h("span.wb-text", pieces, { style: `padding-left: ${indent / 2 + 2}ch` });
  return h(".wb-line", { "data-origin": origin }, h("span.wb-number", label), code);
}

// Appends rows a batch at a time as the reader nears the end, so that a long listing opens as fast as a short one.
export function fillLazily(scroller, makers, onAdded) {
  let next = 0;
  const more = (count = BATCH) => {
    scroller.append(...makers.slice(next, (next += count)).map((make) => make()));
    onAdded();
  };
  scroller.onscroll = () => {
    if (next < makers.length && scroller.scrollTop + 3 * scroller.clientHeight > scroller.scrollHeight) more();
  };
  more();
  return (index) => { if (index >= next) more(index - next + BATCH); };
}

// `keep(line)` says which unchanged lines must not be folded away.
export function diffView(data, diff, { search, keep, onAdded }) {
  const [before, after] = [data.listings[diff.before], data.listings[diff.after]];
  const isChanged = diff.rows.some(Array.isArray), scroller = h(".wb-code.wb-diff");
  const side = (listing, at, kind, marks) => {
    const line = at === null ? h(".wb-line.wb-absent") : codeLine(data, listing[at], at + 1, marks, search);
    if (kind && at !== null) line.classList.add(kind);
    return line;
  };
  const same = (left, right) => h(".wb-row", isChanged && side(before, left), side(after, right));
  const fold = (left, right, count) => h("button.wb-fold", `⋯ ${count} unchanged lines`, {
    onclick({ currentTarget }) {
      const opened = Math.min(count, 4 * BATCH);
      const rest = count > opened ? [fold(left + opened, right + opened, count - opened)] : [];
      currentTarget.replaceWith(...Array.from({ length: opened }, (_, at) => same(left + at, right + at)), ...rest);
      onAdded();
    },
  });

  const makers = diff.rows.flatMap((row, index) => {
    if (Array.isArray(row)) return [() => h(".wb-row", side(before, row[0], "wb-removed", row[2]), side(after, row[1], "wb-added", row[3]))];
    const [left, right, count] = row.same, parts = [];
    const isShown = (at) => !isChanged || (index > 0 && at < CONTEXT) || (index < diff.rows.length - 1 && at >= count - CONTEXT) || keep(after[right + at]);
    for (let at = 0; at < count; ) {
      const start = at;
      while (at < count && !isShown(at)) at++;
      const hidden = at - start;
      if (hidden > 1) parts.push(() => fold(left + start, right + start, hidden));
      else { parts.push(() => same(left + start, right + start)); at = start + 1; }
    }
    return parts;
  });
  fillLazily(scroller, makers, onAdded);
  const captions = isChanged ? ["before", "after"] : ["the program, unchanged"];
  return h(".wb-frame", h(".wb-row.wb-captions", captions.map((caption) => h("span", caption))), scroller);
}
