// A window onto an SVG. Drag to pan, and pinch or hold Ctrl and scroll to zoom. Plain scrolling is left to the page
// until the window has focus.
import { h } from "./dom.js";

const LEAST = 0.03, MOST = 3, DRAG = 4, KEY_STEP = 60;

export function panZoom(svg, onClick) {
  const [, , width, height] = svg.getAttribute("viewBox").split(" ").map(Number);
  const element = h(".wb-viewport", { tabindex: 0, "aria-label": "The graph. Arrow keys pan, and + and − zoom." }, svg);
  const view = { x: 0, y: 0, scale: 1 };
  const move = (change) => {
    Object.assign(view, change);
    Object.assign(svg.style, { width: `${width * view.scale}px`, height: `${height * view.scale}px`, left: `${view.x}px`, top: `${view.y}px` });
  };
  const zoom = (factor, x = element.clientWidth / 2, y = element.clientHeight / 2) => {
    const by = Math.min(MOST, Math.max(LEAST, view.scale * factor)) / view.scale;
    move({ scale: view.scale * by, x: x - (x - view.x) * by, y: y - (y - view.y) * by });
  };
  // Centres a picture that fits. One that does not shows `part`, or its top, and leaves no gap at an edge.
  const show = (least, part) => {
    const { clientWidth, clientHeight } = element;
    move({ scale: Math.min(1.25, Math.max(least, Math.min(clientWidth / width, clientHeight / height))), x: 0, y: 0 });
    const frame = svg.getBoundingClientRect(), box = part?.getBoundingClientRect();
    const place = (room, size, centre) => (size <= room ? (room - size) / 2 : Math.max(room - size, Math.min(0, room / 2 - centre)));
    move({
      x: place(clientWidth, frame.width, box ? box.x + box.width / 2 - frame.x : frame.width / 2),
      y: place(clientHeight, frame.height, box ? box.y + box.height / 2 - frame.y + clientHeight / 5 : 0),
    });
  };
  element.onpointerdown = (down) => {
    const start = { ...view };
    let dragged = false;
    element.setPointerCapture(down.pointerId);
    element.onpointermove = ({ clientX, clientY }) => {
      const [dx, dy] = [clientX - down.clientX, clientY - down.clientY];
      dragged ||= Math.hypot(dx, dy) > DRAG;
      if (dragged) move({ x: start.x + dx, y: start.y + dy });
    };
    element.onpointerup = () => { if (!dragged) onClick(down.target); };
    element.onlostpointercapture = () => { element.onpointermove = element.onpointerup = null; };
  };
  element.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !element.matches(":focus")) return;
    event.preventDefault();
    const frame = element.getBoundingClientRect();
    if (event.ctrlKey) zoom(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 150), event.clientX - frame.x, event.clientY - frame.y);
    else move({ x: view.x - event.deltaX, y: view.y - event.deltaY });
  }, { passive: false });
  element.onkeydown = (event) => {
    const pan = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const factor = { "+": 1.25, "=": 1.25, "-": 0.8 }[event.key];
    if (!pan && !factor) return;
    event.preventDefault();
    event.stopPropagation();
    if (pan) move({ x: view.x + pan[0] * KEY_STEP, y: view.y + pan[1] * KEY_STEP });
    else zoom(factor);
  };
  return { element, zoom, show, fit: () => show(LEAST) };
}
