// The terms of a picture, each with the sentences that explain it.
import { h, prose } from "../../lib/dom.js";

export const glossary = (terms) =>
  h(".wb-glossary", terms.map(([term, meaning]) => h("p", h("b", term), " ", prose(meaning))));
