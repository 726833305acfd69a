// A memory plan: time runs across and offsets run down, so buffers that share bytes sit side by side.
import { h } from "./dom.js";
import { css, hueOf } from "./canvas.js";
import { grouped, svg } from "./controls.js";
import { registerView } from "./registry.js";

const WIDTH = 760, HEIGHT = 220, LEFT = 60, TOP = 8, RULER = 22;

function gauge({ used, limit }) {
  const verdict = used > limit ? `${grouped(used - limit)} over` : `${Math.round((100 * used) / limit)}% of`;
  return h(".wb-toolbar", h(".wb-gauge", h(`i.wb-${used > limit ? "focus" : "context"}`, { style: `width: ${Math.min(100, (100 * used) / limit)}%` })),
    `${verdict} the limit of ${grouped(limit)}`);
}

function memoryView(picture, onSelect) {
  const { tenants, moments, used, limit, unshared } = picture, count = Math.max(moments.length, ...tenants.map(({ last }) => last + 1), 1);
  const showsLimit = limit !== null && limit < 1.5 * used, end = Math.max(1, used, showsLimit ? limit : 0);
  const x = (moment) => LEFT + (moment * (WIDTH - LEFT)) / count, y = (offset) => TOP + (offset * HEIGHT) / end, readout = h(".wb-readout");
  let selection = {};

  const boxes = tenants.map(({ name, offset, size, first, last }, at) => {
    const place = { x: x(first), y: y(offset), width: x(last + 1) - x(first), height: Math.max(2, y(offset + size) - y(offset)) };
    const label = svg("svg", place, svg("text", { x: 6, y: place.height / 2 }, svg("tspan.wb-strong", {}, name), `  ${grouped(size)}`));
    return svg("g.wb-tenant", { "data-at": at }, svg("rect", { ...place, rx: 3, fill: css(hueOf(at + 16)) }), place.height >= 11 && label);
  });
  const offsets = [...new Set([0, ...tenants.map(({ offset }) => offset), used])].sort((a, b) => a - b)
    .reduce((kept, offset) => (kept.length && y(offset) - y(kept.at(-1)) < 11 ? kept : [...kept, offset]), []);
  const momentLabel = (text, at) =>
    svg("svg", { x: x(at), y: TOP + HEIGHT + 4, width: x(1) - x(0) - 4, height: RULER - 4 }, svg("text.wb-tick", { x: 0, y: 9 }, `│${text}`));
  const cursor = svg("rect.wb-cursor", { y: TOP, height: HEIGHT, width: x(1) - x(0) });
  const drawing = svg("svg", { viewBox: `0 0 ${WIDTH} ${TOP + HEIGHT + RULER}`, width: WIDTH, role: "img", "aria-label": "Offsets against lifetimes" },
    svg("rect.wb-field", { x: LEFT, y: TOP, width: WIDTH - LEFT, height: HEIGHT }),
    offsets.map((offset) => svg("text.wb-tick", { x: LEFT - 6, y: y(offset), "text-anchor": "end" }, grouped(offset))), boxes, cursor,
    showsLimit && [svg("path.wb-limit", { d: `M${LEFT} ${y(limit)}H${WIDTH}` }), svg("text.wb-limit", { x: WIDTH - 4, y: y(limit) - 8, "text-anchor": "end" }, "limit")],
    svg("text.wb-tick", { x: LEFT - 6, y: TOP + HEIGHT + 13, "text-anchor": "end" }, "time →"), x(1) - x(0) >= 60 && moments.map(momentLabel));

  function show({ buffer, moment }) {
    const tenant = tenants.find(({ name }) => name === buffer), isMoment = Number.isInteger(moment) && moment >= 0 && moment < count;
    const live = tenants.filter(({ first, last }) => first <= moment && moment <= last).reduce((sum, { size }) => sum + size, 0);
    boxes.forEach((box, at) => box.classList.toggle("wb-chosen", tenants[at] === tenant));
    cursor.setAttribute("x", isMoment ? x(moment) : -WIDTH);
    readout.replaceChildren(
      h("div", tenant ? [h("b", tenant.name), `: ${grouped(tenant.size)} bytes from offset ${grouped(tenant.offset)}`] : h("span.wb-muted", "Point at a buffer.")),
      h(".wb-clipped", isMoment ? [`${grouped(live)} bytes live at `, h("code", moments[moment] ?? moment)] : "\u00a0"));
  }

  function under(event) {
    const box = drawing.getBoundingClientRect(), moment = Math.floor(((((event.clientX - box.left) * WIDTH) / box.width - LEFT) * count) / (WIDTH - LEFT));
    return { buffer: tenants[event.target.closest(".wb-tenant")?.dataset.at]?.name ?? null, moment: Math.max(0, Math.min(count - 1, moment)) };
  }

  drawing.onmousemove = (event) => show(under(event));
  drawing.onmouseleave = () => show(selection);
  drawing.onclick = (event) => onSelect((selection = under(event)));
  const saving = unshared > used ? `, where ${grouped(unshared)} would be needed without reuse` : "";
  const element = h(".wb-picture.wb-memory", h("div", h("b", picture.title), ` ${grouped(used)} bytes${saving}`), limit !== null && gauge(picture), h(".wb-drawing", drawing), readout);
  return { element, paint() {}, select: (chosen) => show((selection = chosen)) };
}

registerView("memory", memoryView);
