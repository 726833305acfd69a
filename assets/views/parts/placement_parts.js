// The parts of the compute_at view that are text: loop nests in C, and the table of costs.
import { codeFrame, codeLine } from "../../lib/code_view.js";
import { islText } from "../../lib/controls.js";
import { h } from "../../lib/dom.js";
import { grouped, percent } from "../../lib/numbers.js";

function listing(caption, code) {
  const lines = code
    .trimEnd()
    .split("\n")
    .map((text, at) => codeLine(text.replace(/^ +/, "$&$&"), at + 1, { language: "cuda" }));
  return codeFrame([caption], h(".wb-code", lines));
}

export function nestListings({ refused, transform, separate, open, bound }) {
  if (refused) return [h(".wb-muted", refused)];
  return [
    islText({ label: "the producer's new loops", role: "arrow-key", text: transform }),
    listing("open: the parameters are free", open),
    listing("bound: one nest that runs", bound),
    listing("before: two nests", separate),
  ];
}

export function costTable({ root, needed, levels, chosen, sliders, prefix, slides }, onChoose) {
  const all = [root, ...levels];
  const most = (name) => Math.max(1, ...all.map((costs) => costs[name]));
  const amount = (number, exact = true) => (number === null ? "no bound" : `${exact ? "" : "≈ "}${grouped(number)}`);
  const bar = (role, share) => h("td.wb-bar", h(`i.wb-${role}`, { style: `width: ${percent(Math.max(0.02, share))}` }));
  const cells = ({ shape, storage, evaluations, exact }) => [
    h("td", shape.map((side) => side ?? "∞").join(" × ")),
    h("td.wb-amount", amount(storage)),
    bar("context", Math.log1p(storage) / Math.log1p(most("storage"))),
    h("td.wb-amount", amount(evaluations, exact)),
    h("td.wb-amount", evaluations && needed ? `${grouped(+(evaluations / needed).toFixed(2))}×` : ""),
    bar("focus", evaluations / most("evaluations")),
  ];
  const rows = levels.map((level, at) =>
    h(
      "tr",
      { onclick: () => onChoose(at) },
      h(
        "td",
        h("button", h("code", level.loop)),
        at === chosen && h("span.wb-muted", slides ? " before store_at" : " as scheduled"),
      ),
      cells(level),
    )
  );
  const sizes = sliders
    .filter(({ name }) => !prefix.includes(name))
    .map(({ name, value }) => `${name} = ${value}`)
    .join(", ");
  const head = h(
    "tr",
    h("th", "compute at"),
    h("th", sizes ? `buffer, for ${sizes}` : "buffer"),
    h("th.wb-amount", "storage"),
    h("th", "(log scale)"),
    h("th.wb-amount", "points computed"),
    h("th.wb-amount", "per point read"),
    h("th"),
  );
  return {
    element: h(
      "table.wb-costs",
      head,
      h("tr", h("td", "the root"), cells(root)),
      rows,
      slides &&
        h(
          "tr",
          h(
            "td.wb-muted",
            { colspan: 7 },
            "These counts are without store_at. Its sliding window reuses what the iteration before computed.",
          ),
        ),
    ),
    choose: (depth) => rows.forEach((row, at) => row.setAttribute("aria-selected", at === depth)),
  };
}
