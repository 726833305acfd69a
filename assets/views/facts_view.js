// A small table of findings. A row's `tone` is "good", "bad", "muted" or nothing.
import { h, prose } from "../lib/dom.js";
import { registerView } from "./registry.js";

function factsTable({ columns, rows }) {
  return h(
    "table.wb-facts",
    h(
      "tr",
      columns.map((name) => h("th", name)),
    ),
    rows.map(({ cells, tone }) =>
      h(
        "tr",
        { "data-tone": tone ?? "" },
        cells.map((cell) => h("td", prose(cell))),
      )
    ),
  );
}

registerView("facts", (picture) => ({
  element: h(
    ".wb-picture.wb-scrolls",
    picture.answer ? h("div", prose(picture.answer)) : !picture.question && h("b", picture.title),
    factsTable(picture),
  ),
}));
