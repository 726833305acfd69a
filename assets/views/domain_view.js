// The domain view: a grid of points for each space, beside isl's text. Hovering follows the maps between them.
import { islText, parameterSliders } from "../lib/controls.js";
import { h, prose } from "../lib/dom.js";
import { PointGrid } from "./parts/point_grid.js";
import { registerView } from "./registry.js";
import { imagesIn, listImages, paintArrows, paintFlipped, revealFlipped, revealImages } from "./parts/relations.js";
import { contains, firstPoint } from "./parts/scans.js";

function domainView(picture, onSelect) {
  const { panels, relations, flipped } = picture;
  const isAlone = panels.length === 1;
  let chosen = 0;
  let touched = false;
  const report = () =>
    onSelect({
      ...parameters.selection(),
      ...(grids.length && touched && { panel: chosen, ...grids[chosen].selection }),
    });
  const parameters = parameterSliders(
    picture.sliders,
    () => {
      follow();
      paint();
    },
    report,
  );
  const grids = panels.map(
    (panel, at) =>
      new PointGrid(panel, {
        width: isAlone ? 440 : 290,
        height: 260,
        pitch: relations.some(({ from, to }) => from === at && to === at) ? 26 : 13,
        onChange: paint,
        onPick() {
          chosen = at;
          touched = true;
          grids.forEach((grid, other) => {
            if (other !== at) grid.picked = null;
          });
          report();
        },
      }),
  );
  const firstOf = (at) => firstPoint(panels[at].layers[0].scans, parameters.values(), grids[at].rank);

  function follow() {
    grids.forEach((grid, at) => {
      const isInView = imagesIn(grid, panels[at].layers[0].scans, parameters.values()).length;
      if (!isInView && firstOf(at)) grid.reveal(firstOf(at));
    });
  }

  // The ways to go from a panel: along each map that starts there, and back along each that ends there.
  function waysFrom(at) {
    const ways = [];
    for (const { from, to, forward, backward } of relations) {
      if (from === at) ways.push({ to, scans: forward, role: "focus", verb: "maps to" });
      if (to === at) ways.push({ to: from, scans: backward, role: "context", verb: "comes from" });
    }
    return ways;
  }

  function paint() {
    const values = parameters.values();
    const pointed = grids.findIndex((grid) => grid.hovered);
    const active = pointed >= 0 ? pointed : grids.findIndex((grid) => grid.picked);
    const point = grids[active]?.focus;
    const ways = point ? waysFrom(active) : [];
    const known = [...values, ...(point ?? [])];
    for (const { to, scans } of ways) if (to !== active && pointed >= 0) revealImages(grids[to], scans, known);
    grids.forEach((grid, at) => {
      const [{ scans, role, label }] = panels[at].layers;
      const has = (place) => contains(scans, [...values, ...place]);
      const points = grid.places().filter(has);
      grid.begin((place) => (has(place) ? role : null));
      grid.dots(points, role);
      for (const way of ways) if (way.to === at) grid.dots(imagesIn(grid, way.scans, known), way.role);
      for (const relation of relations) {
        if (relation.from === at && relation.to === at) paintArrows(grid, relation, values, points);
      }
      if (flipped) paintFlipped(grid, flipped);
      if (at === active) {
        if (grid.inPlane(point)) grid.rings([point], "text");
        const said = ways.map(({ to, scans: images, verb }) => `${verb} ${listImages(images, known, grids[to].rank)}`);
        const verdict = has(point) ? said.join("; ") || `in ${label}` : "outside";
        grid.readout.textContent = `${grid.describe(point)}: ${verdict}`;
      } else {
        grid.readout.textContent = idleReadout(at);
      }
    });
  }

  function idleReadout(at) {
    if (!firstOf(at)) return "nothing here for these values";
    if (relations.length) return "Point at a dot to follow the map.";
    return grids[at].rank ? `from ${grids[at].describe(firstOf(at))}` : "one point";
  }

  function select(selection) {
    parameters.select(selection);
    follow();
    chosen = selection.panel in grids ? selection.panel : 0;
    touched = "point" in selection || "axes" in selection;
    grids.forEach((grid, at) => grid.select(at === chosen ? selection : {}));
    const picked = grids[chosen]?.picked;
    if (picked) {
      for (const { to, scans } of waysFrom(chosen)) {
        if (to !== chosen) revealImages(grids[to], scans, [...parameters.values(), ...picked]);
      }
    }
    paint();
  }

  if (flipped) revealFlipped(grids[0], flipped);
  const textsOf = (at) => [
    ...panels[at].layers,
    ...relations.filter(({ from }) => from === at).map((relation) => ({ ...relation, role: "arrow-key" })),
  ];
  const element = h(
    ".wb-picture.wb-domains",
    flipped && h(".wb-warning", prose(flipped.text)),
    parameters.element,
    !panels.length && h(".wb-muted", "It is empty."),
    h(
      ".wb-panels",
      grids.map((grid, at) => h(".wb-panel", grid.element, h(".wb-sets", textsOf(at).map(islText)))),
    ),
  );
  return { element, paint, select };
}

registerView("domain", domainView);
