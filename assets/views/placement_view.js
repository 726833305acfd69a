// compute_at: each isl step in turn on the consumer's and the producer's points, and what every level would cost.
import { islText, key, parameterSliders } from "../lib/controls.js";
import { choices, h, press, prose } from "../lib/dom.js";
import { evaluator } from "../lib/formulas.js";
import { clamp, counted, grouped } from "../lib/numbers.js";
import { costTable, nestListings } from "./parts/placement_parts.js";
import { PointGrid } from "./parts/point_grid.js";
import { registerView } from "./registry.js";
import { imagesIn, listImages, revealImages } from "./parts/relations.js";
import { contains, countPoints, firstPoint } from "./parts/scans.js";

const STEPS = ["reads", "slice", "footprint", "buffer", "recomputation", "loops"];
const [READS, SLICE, FOOTPRINT, BUFFER, RECOMPUTATION, LOOPS] = STEPS.keys();

function placementView(picture, onSelect, host) {
  const { consumer, producer, reads, levels, prefix } = picture;
  let step = BUFFER;
  let depth = picture.chosen;
  const report = () =>
    onSelect({
      ...parameters.selection(),
      step: STEPS[step],
      level: level().depth - 1,
      ...(readers.picked && { point: readers.picked }),
    });
  const parameters = parameterSliders(
    picture.sliders,
    () => {
      follow();
      paint();
    },
    report,
  );
  const [readers, sources] = [consumer, producer].map(
    (space) => new PointGrid(space, { width: 290, height: 196, pitch: 13, onChange: paint, onPick: report }),
  );
  const level = () => levels[depth];
  const evaluated = (formulas) => formulas.map((each) => evaluator(each)(parameters.values()));
  const cornerOf = (grid, layer) => firstPoint(layer.scans, parameters.values(), grid.rank);
  const change = (newStep, newDepth) => {
    step = newStep;
    depth = newDepth;
    arrange();
    report();
  };
  const steps = choices(
    STEPS.map((name, number) => `${number + 1} ${name}`),
    step,
    (chosen) => change(chosen, depth),
  );
  const depths = h("input", {
    type: "range",
    min: 0,
    max: levels.length - 1,
    "aria-label": "Level",
    oninput: () => change(step, +depths.value),
  });
  const table = costTable(picture, (chosen) => change(step, chosen));
  const loopName = h("code");
  const caption = h("p.wb-caption");
  const warning = h(".wb-warning");
  const code = h(".wb-listings");
  const readerTexts = h(".wb-sets");
  const sourceTexts = h(".wb-sets");
  const panels = h(
    ".wb-panels",
    h(".wb-panel", readers.element, readerTexts),
    h(".wb-panel", sources.element, sourceTexts),
  );
  const isTooSmall = () => evaluated(level().shapeFormulas).some((side, axis) => side > level().upstream[axis]);

  const captions = () => [
    "The access map says what each consumer point reads. Point at a dot on either side.",
    `Each loop out to \`${level().loop}\` becomes a parameter. The consumer points that are left are one slice. ` +
    "Drag the sliders.",
    "The footprint is the access map applied to the slice, cut to the producer's domain. " +
    "It is all that one iteration needs.",
    "The buffer is the largest box that any footprint needs. " +
    `Index 0 holds \`[${level().originText}]\`, which every index loses.`,
    "A point is computed once for each iteration whose footprint has it. That is the price of the smaller buffer.",
    "The producer gains the consumer's outer loops, and isl prints the nest. " +
    "Tying the parameters to those loops makes it runnable.",
  ];

  // Everything that depends on the step and the level, but not on the sliders.
  function arrange() {
    const { slice, footprint, loop } = level();
    press(steps, step);
    depths.value = depth;
    loopName.textContent = loop;
    table.choose(depth);
    for (const { name, element } of parameters.sliders) element.hidden = prefix.indexOf(name) >= level().depth;
    caption.replaceChildren(...prose(captions()[step]));
    panels.hidden = step === LOOPS;
    code.hidden = step !== LOOPS;
    parameters.element.hidden = step === LOOPS;
    readerTexts.replaceChildren(
      ...[consumer.points, step === READS ? { ...reads, role: "arrow-key" } : slice].map(islText),
    );
    sourceTexts.replaceChildren(
      islText(producer.points),
      step === RECOMPUTATION
        ? key("heat", "stronger where it is computed more often")
        : step >= FOOTPRINT
        ? islText(footprint)
        : "",
    );
    if (step === LOOPS) showNests(level());
    follow();
    paint();
  }

  async function showNests(shown) {
    if (!shown.nests) {
      code.replaceChildren(
        h(".wb-muted", host.live ? "Working…" : "Without Python, there is C only for the level that was scheduled."),
      );
      if (host.live) shown.nests = await host.ask({ level: shown.depth - 1 });
    }
    if (shown.nests && shown === level()) code.replaceChildren(...nestListings(shown.nests));
  }

  function follow() {
    const first = cornerOf(readers, level().slice);
    if (first) {
      readers.reveal(
        first,
        first.map(() => 8),
      );
    }
    if (cornerOf(sources, level().footprint)) {
      sources.reveal(evaluated(level().origin), evaluated(level().shapeFormulas));
    }
  }

  function paintLayers(grid, layers, mark) {
    const values = parameters.values();
    const has = (layer) => (point) => contains(layer.scans, [...values, ...point]);
    const places = grid.places();
    grid.begin((point) => layers.findLast((layer) => has(layer)(point))?.role, mark);
    for (const layer of layers) grid.dots(places.filter(has(layer)), layer.role);
  }

  function paintHeat() {
    const values = parameters.values();
    const { pen } = sources.view;
    const { pitch, colours } = sources;
    const cells = sources
      .places()
      .map((point) => ({ point, ...countPoints(level().iterations, [...values, ...point], 300) }))
      .filter(({ total }) => total);
    const most = Math.max(2, ...cells.map(({ total }) => total).filter(Number.isFinite));
    for (const { point, total, exact } of cells) {
      const [x, y] = sources.pixel(point);
      const text = `${total}${exact ? "" : "+"}`;
      pen.clearRect(x - pitch / 2, y - pitch / 2, pitch, pitch);
      Object.assign(pen, {
        fillStyle: total > 1 ? colours.focus : colours.domain,
        globalAlpha: total > 1 ? 0.15 + 0.6 * Math.min(1, total / most) : 0.35,
      });
      pen.fillRect(x - pitch / 2, y - pitch / 2, pitch - 1, pitch - 1);
      Object.assign(pen, { fillStyle: colours.text, globalAlpha: 1 });
      if (text.length * 6 < pitch && pitch >= 13) pen.fillText(text, x - 0.5, y);
    }
  }

  function paint() {
    if (step === LOOPS) return warning.replaceChildren();
    const values = parameters.values();
    const { slice, footprint, upstream } = level();
    const origin = evaluated(level().origin);
    const shape = evaluated(level().shapeFormulas);
    const first = cornerOf(readers, slice);
    const isRead = Boolean(cornerOf(sources, footprint));
    const reader = sources.hovered ? null : readers.focus;
    const source = reader ? null : sources.focus;
    const known = [...values, ...(reader ?? source ?? [])];
    if (readers.hovered) revealImages(sources, reads.forward, known);
    if (sources.hovered) revealImages(readers, reads.backward, known);
    paintLayers(readers, [consumer.points, ...(step >= SLICE ? [slice] : [])], first);
    paintLayers(
      sources,
      [producer.points, ...(step === FOOTPRINT || step === BUFFER ? [footprint] : [])],
      isRead && origin,
    );
    if (step === RECOMPUTATION) paintHeat();
    if (step >= BUFFER && isRead) sources.box(origin, shape, step === BUFFER ? "focus" : "text");
    if (step === BUFFER && isRead && upstream && isTooSmall()) sources.box(origin, upstream, "text", [4, 3]);
    warning.replaceChildren(...(step === BUFFER ? textbookWarning(shape) : []));

    const nothing = "nothing here for these values";
    readers.readout.textContent = first ? `from ${readers.describe(first)}` : nothing;
    sources.readout.textContent = isRead
      ? `from ${sources.describe(origin)}, in a box of ${shape.join(" × ")}`
      : nothing;
    if (reader) {
      readers.rings([reader], "text");
      sources.rings(imagesIn(sources, reads.forward, known), "context");
      if (step === READS) sources.dots(imagesIn(sources, reads.forward, known), "focus");
      readers.readout.textContent = `[${reader.join(", ")}] reads ${listImages(reads.forward, known, sources.rank)}`;
    } else if (source) {
      const { total, exact } = countPoints(level().iterations, known);
      const isHeld = step === BUFFER && contains(footprint.scans, known);
      sources.rings([source], "text");
      readers.rings(imagesIn(readers, reads.backward, known), "focus");
      readers.readout.textContent = `read by ${listImages(reads.backward, known, readers.rank)}`;
      sources.readout.textContent =
        `[${source.join(", ")}] is computed ${exact ? "" : "at least "}${counted(total, "time")}` +
        (isHeld ? `, now into buffer[${source.map((value, axis) => value - origin[axis]).join(", ")}]` : "");
    }
  }

  function textbookWarning(shape) {
    const { upstream } = level();
    const safe = `The safe shape, ${shape.map(grouped).join(" × ")}, is used.`;
    const textbook = "The textbook measures the buffer with every parameter at 0";
    if (!upstream) return [`${textbook}, where this footprint is empty. ${safe}`];
    return isTooSmall() ? [`${textbook}, and gets ${upstream.join(" × ")} (dashed), which is too small. ${safe}`] : [];
  }

  function select(selection) {
    parameters.select(selection);
    if (STEPS.includes(selection.step)) step = STEPS.indexOf(selection.step);
    if (Number.isInteger(selection.level)) {
      depth = clamp(
        levels.findLastIndex((each) => each.depth - 1 <= selection.level),
        0,
        levels.length - 1,
      );
    }
    readers.select({ point: selection.point });
    arrange();
  }

  const element = h(
    ".wb-picture.wb-placement",
    h(".wb-toolbar", steps, h("label.wb-slider.wb-push", h("span.wb-muted", "compute at"), depths, loopName)),
    caption,
    parameters.element,
    warning,
    panels,
    code,
    table.element,
  );
  return { element, paint, select };
}

registerView("placement", placementView);
