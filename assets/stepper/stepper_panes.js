// The sizes of the stepper's panes. They are kept on its root, so they outlast an edit, which builds a new stepper.
import { h, keyHandler } from "../lib/dom.js";

const SMALLEST = 90;
const KEY_STEP = 24;

// A bar that sets `property` to the "width" or "height" of the element that `pane()` gives. A double click undoes that.
export function splitter(root, { kind, title, property, size, pane, onDone }) {
  const isUpright = size === "width";
  const coordinate = isUpright ? "clientX" : "clientY";
  const measure = () => pane()?.getBoundingClientRect()[size] ?? SMALLEST;
  const resize = (to) => root.style.setProperty(property, `${Math.max(SMALLEST, to)}px`);
  const nudge = (by) => () => {
    resize(measure() + by);
    onDone();
  };
  const bar = h(`.wb-splitter.wb-${kind}`, {
    role: "separator",
    tabindex: 0,
    title,
    "aria-orientation": isUpright ? "vertical" : "horizontal",
  });
  bar.onpointerdown = (down) => {
    const start = measure() - down[coordinate];
    bar.setPointerCapture(down.pointerId);
    bar.onpointermove = (move) => resize(start + move[coordinate]);
  };
  bar.onlostpointercapture = () => {
    bar.onpointermove = null;
    root.focus({ preventScroll: true });
    onDone();
  };
  bar.ondblclick = () => {
    root.style.removeProperty(property);
    onDone();
  };
  const [less, more] = isUpright ? ["ArrowLeft", "ArrowRight"] : ["ArrowUp", "ArrowDown"];
  bar.onkeydown = keyHandler({ [less]: nudge(-KEY_STEP), [more]: nudge(KEY_STEP) });
  return bar;
}

export const fillsWindow = (root) => root.hasAttribute("popover");

// A popover lies above the whole page, whereas a notebook clips an element that is only fixed in place.
export function toggleFill(root) {
  const fills = !fillsWindow(root);
  root.parentElement.style.minHeight = fills ? `${root.offsetHeight}px` : ""; // so that the notebook does not scroll
  root.popover = fills ? "manual" : null;
  if (fills) root.showPopover();
  root.focus({ preventScroll: true });
}
