// Which view draws which kind of picture. Every `*_view.js` registers its own.

export const VIEWS = {};

// `draw(picture, onSelect, host)` returns `{ element, paint(), select(selection) }`.
export function registerView(kind, draw) {
  VIEWS[kind] = draw;
}
