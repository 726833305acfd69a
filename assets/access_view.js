// One warp's request to shared memory: a column for each bank, and a row for each turn that the banks take.
import { h } from "./dom.js";
import { clamp } from "./canvas.js";
import { counted, key, svg } from "./controls.js";
import { registerView } from "./registry.js";

const BANK = 12, TOP = 14, LEFT = 20;

const laneOf = ([lane, byte, turn, waits]) => ({ lane, byte, turn, waits, bank: (byte >> 2) % 32 });

function banks({ title, turns, fewest, lanes }, width, rows) {
  const height = rows > 16 ? 10 : 15, span = Math.max(1, width / 4), cells = new Map();
  for (const each of lanes.map(laneOf)) cells.set(each.turn * 32 + each.bank, [...(cells.get(each.turn * 32 + each.bank) ?? []), each]);
  const boxes = [...cells.values()].map((sharing) => {
    const [{ lane, turn, bank, waits }] = sharing, [x, y] = [LEFT + bank * BANK, TOP + turn * height];
    return svg(`g.wb-lane.wb-${waits ? "late" : "prompt"}`, { "data-lanes": sharing.map((each) => each.lane).join(" ") },
      svg("rect", { x, y, width: span * BANK - 1, height: height - 1, rx: 2 }),
      svg("text", { x: x + (span * BANK - 1) / 2, y: y + height / 2 }, sharing.length > 1 && span > 1 ? `${lane}+` : `${lane}`));
  });
  const every = (count, step) => Array.from({ length: Math.ceil(count / step) }, (_, at) => at * step);
  const drawing = svg("svg", { viewBox: `0 0 ${LEFT + 32 * BANK} ${TOP + turns * height}`, width: LEFT + 32 * BANK, role: "img", "aria-label": title },
    svg("rect.wb-field", { x: LEFT, y: TOP, width: 32 * BANK, height: turns * height }),
    every(32, 4).map((bank) => svg("text.wb-tick", { x: LEFT + bank * BANK + 2, y: 6 }, `${bank}`)),
    every(turns, rows > 16 ? 2 : 1).map((turn) => svg("text.wb-tick", { x: LEFT - 5, y: TOP + (turn + 0.5) * height, "text-anchor": "end" }, `${turn + 1}`)), boxes);
  const verdict = turns > fewest ? h("span.wb-costly", `${+(turns / fewest).toFixed(1)} times the ${fewest} that it needs`) : h("span.wb-cheap", "no conflict");
  return h(".wb-side", h("div", h("b", title), ` ${counted(turns, "wavefront")}, `, verdict), h(".wb-drawing", drawing));
}

function accessView(picture, onSelect, host) {
  const { accesses } = picture, [sides, readout, code, where] = [h(".wb-panels"), h(".wb-readout"), h(".wb-formula"), h("span")];
  let lane = null;
  const report = () => onSelect({ access: +picker.value, request: +position.value, lane });
  const picker = h("select", { "aria-label": "Access", onchange() { draw(); report(); host.mark([current().origin]); } }, accesses.map(({ title }, at) => h("option", title, { value: at })));
  const position = h("input", { type: "range", min: 0, "aria-label": "Request", oninput: draw, onchange: report });
  const current = () => accesses[picker.value], request = () => current().requests[position.value];

  function draw() {
    position.max = current().requests.length - 1;
    const rows = Math.max(...request().sides.map(({ turns }) => turns));
    sides.replaceChildren(...request().sides.map((side) => banks(side, current().width, rows)));
    [code.textContent, where.textContent] = [current().code, request().label];
    show(lane);
  }

  function show(chosen) {
    for (const box of sides.querySelectorAll(".wb-lane")) box.classList.toggle("wb-chosen", box.dataset.lanes.split(" ").includes(`${chosen}`));
    const places = request().sides.flatMap(({ title, lanes }) => lanes.map(laneOf).filter((each) => each.lane === chosen).map(({ byte, bank }) => `byte ${byte}, bank ${bank} ${title}`));
    readout.replaceChildren(...(places.length ? [h("b", `lane ${chosen}`), `: ${places.join("; ")}`]
      : [h("span.wb-muted", `Banks run across and wavefronts down. Each box is a lane's ${counted(current().width, "byte")}.`)]));
  }

  function select(selection) {
    if (!accesses.length) return;
    picker.value = clamp(Number.isInteger(selection.access) ? selection.access : picture.selection.access, 0, accesses.length - 1);
    position.max = current().requests.length - 1;
    [position.value, lane] = [selection.request ?? 0, selection.lane ?? null];
    draw();
  }

  const under = ({ target }) => (target.closest(".wb-lane") ? parseInt(target.closest(".wb-lane").dataset.lanes, 10) : null);
  sides.onmouseover = (event) => show(under(event) ?? lane);
  sides.onmouseleave = () => show(lane);
  sides.onclick = (event) => { show((lane = under(event))); report(); };
  const element = h(".wb-picture.wb-access", accesses.length > 0 && [h(".wb-toolbar", picker, h("label.wb-slider", position, where)), code, sides,
    h(".wb-legend", key("prompt", "served at once"), key("late", "waits for its bank")), readout], picture.note && h(".wb-muted", picture.note));
  return { element, paint() {}, select };
}

registerView("access", accessView);
