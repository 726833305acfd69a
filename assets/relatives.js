// Which lines are related: a statement, those it was made from, and those made from it.
import { h } from "./dom.js";
import { codeLine, fillLazily } from "./code_view.js";

export function familyTree(data) {
  const children = {};
  for (const [id, { parents }] of Object.entries(data.origins)) for (const parent of parents) (children[parent] ??= []).push(+id);
  const reach = (ids, next) => {
    const found = new Set(ids);
    for (const id of found) for (const other of next(id) ?? []) found.add(other);
    return found;
  };
  const covers = (id, source, line) => {
    const span = data.origins[id].span;
    return span && span[0] === source && span[1] <= line && line <= span[2];
  };
  const ancestorsOf = (ids) => reach(ids.filter(Boolean), (id) => data.origins[id]?.parents);
  return {
    ancestorsOf,
    relativesOf: (ids) => new Set([...ancestorsOf(ids), ...reach(ids.filter(Boolean), (id) => children[id])]),
    writtenAt: (source, line) => Object.keys(data.origins).map(Number).filter((id) => covers(id, source, line)),
    sourceLinesOf: (ids) => new Set([...ids].flatMap((id) => {
      const [source, first, last] = data.origins[id]?.span ?? [0, 1, 0];
      return Array.from({ length: last - first + 1 }, (_, at) => `${source}:${first + at}`);
    })),
  };
}

export function scrollToMarked(scroller) {
  const line = scroller.querySelector(".wb-related");
  if (line) scroller.scrollTop += line.getBoundingClientRect().top - scroller.getBoundingClientRect().top - scroller.clientHeight / 3;
}

// The user's Python beside the final CUDA.
export function sourceAndCuda(data, onAdded) {
  const python = h(".wb-code.wb-python"), cuda = h(".wb-code.wb-cuda"), emitted = data.listings[data.cuda];
  data.sources.forEach(({ name, first, listing }, source) => {
    if (data.sources.length > 1) python.append(h(".wb-fold", name));
    data.listings[listing].forEach((entry, at) => {
      const line = codeLine(data, entry, first + at);
      line.dataset.source = `${source}:${first + at}`;
      python.append(line);
    });
  });
  const fillTo = fillLazily(cuda, emitted.map((entry, at) => () => codeLine(data, entry, at + 1)), onAdded);
  const frame = (caption, code) => h(".wb-frame", h(".wb-row.wb-captions", h("span", caption)), code);
  return {
    element: h(".wb-ends", frame("your Python", python), frame("the final CUDA", cuda)),
    reveal(relatives, except) {
      const index = emitted.findIndex(([, origin]) => (relatives.size ? relatives.has(origin) : origin));
      fillTo(index);
      if (!relatives.size && index > 0) cuda.scrollTop += cuda.children[index].getBoundingClientRect().top - cuda.getBoundingClientRect().top;
      for (const scroller of [python, cuda]) if (!scroller.contains(except)) scrollToMarked(scroller);
    },
  };
}
