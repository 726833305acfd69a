// The graph of operators and tiles, in which each tile takes the colour of its level as inference reaches it.
import { key, slider } from "../lib/controls.js";
import { graphvizSvg, h, prose } from "../lib/dom.js";
import { clamp } from "../lib/numbers.js";
import { registerView } from "./registry.js";

const LEVELS = {
  strict: "strict: the hardware demands it",
  common: "common: it follows from another",
  free: "free: the operator picked it",
  given: "given by the program",
};

function inferenceView(picture, onSelect, host) {
  const graph = graphvizSvg(picture.svg);
  const { steps } = picture;
  const report = () => onSelect({ step: position.value });
  const all = (selector) => [...graph.querySelectorAll(selector)];
  const position = slider({ name: "step", low: 0, high: steps.length, value: steps.length, wide: true }, paint, report);
  const why = h(".wb-readout");

  function paint() {
    for (const part of all(".node, .edge")) for (const name of ["data-level", "data-now"]) part.removeAttribute(name);
    const fix = (selector, level, isNow) =>
      all(selector).forEach((part) => {
        part.setAttribute("data-level", level);
        part.toggleAttribute("data-now", isNow);
      });
    for (const tile of picture.pinned) fix(`.node.tile-${tile}`, "given", false);
    steps.slice(0, position.value).forEach(({ tiles, user, level }, at) => {
      const isNow = at === position.value - 1;
      for (const tile of tiles) fix(`.node.tile-${tile}, .edge.tile-${tile}.user-${user}`, level ?? "free", isNow);
      if (isNow) graph.querySelector(`.node.user-${user}`)?.toggleAttribute("data-now", true);
    });
    why.replaceChildren(...prose(steps[position.value - 1]?.why ?? "No operator has been asked yet."));
  }

  const go = (step) => {
    position.set(clamp(step, 0, steps.length));
    paint();
  };
  picture.origins.forEach((origin, user) => {
    graph.querySelector(`.node.user-${user}`).onclick = () => host.mark([origin]);
  });
  steps.forEach(({ tiles }, at) =>
    tiles.forEach((tile) => {
      graph.querySelector(`.node.tile-${tile}`).onclick = () => {
        go(at + 1);
        report();
      };
    })
  );
  const levels = Object.entries(LEVELS).filter(([level]) => level !== "given" || picture.pinned.length);
  const element = h(
    ".wb-picture.wb-inference",
    h(".wb-toolbar", position.element),
    why,
    h(".wb-drawing", graph),
    h(".wb-legend", levels.map((level) => key(...level)), key("open", "no layout yet"), key("operator", "an operator")),
    h(".wb-legend", "Arrows show which tiles an operator reads and writes. A coloured one gave the tile its layout."),
  );
  return {
    element,
    paint,
    select: ({ step }) => go(Number.isInteger(step) ? step : steps.length),
    showStep: (step) => go(step < 0 ? steps.length : step + 1),
  };
}

registerView("inference", inferenceView);
