// Canvases that stay sharp on a dense screen. Lengths are in CSS pixels, and `pointer(event)` gives `[y, x]`.
import { h, keyHandler } from "./dom.js";

export const FULL_TURN = 2 * Math.PI;

export function sharpCanvas(width, height, label) {
  const canvas = h("canvas", { role: "img", "aria-label": label });
  const pen = canvas.getContext("2d");

  function resize(...size) {
    const ratio = Math.max(2, Math.ceil(window.devicePixelRatio)); // a downloaded picture is enlarged on a slide
    [width, height] = size;
    canvas.width = width * ratio;
    canvas.height = height * ratio;
    canvas.style.width = `${width}px`;
    pen.scale(ratio, ratio);
    Object.assign(pen, {
      font: "10px ui-monospace, Menlo, Consolas, monospace",
      textAlign: "center",
      textBaseline: "middle",
    });
  }

  function pointer(event) {
    const box = canvas.getBoundingClientRect();
    const scale = width / box.width;
    return [(event.clientY - box.top) * scale, (event.clientX - box.left) * scale];
  }

  resize(width, height);
  return { canvas, pen, pointer, resize, clear: () => pen.clearRect(0, 0, width, height) };
}

// Calls `move(rows, columns)` for the arrow keys while the canvas has focus.
export function onArrowKeys(canvas, move) {
  canvas.tabIndex = 0;
  canvas.onkeydown = keyHandler({
    ArrowUp: () => move(-1, 0),
    ArrowDown: () => move(1, 0),
    ArrowLeft: () => move(0, -1),
    ArrowRight: () => move(0, 1),
  });
}
