// Which view draws which kind of picture. Every `*_view.js` registers its own.

export const VIEWS = {};

// `draw(picture, onSelect)` returns `{ element, paint(), select(selection) }`. The stepper shows it under `tab`.
export function registerView(kind, tab, draw) {
  VIEWS[kind] = { tab, draw };
}
