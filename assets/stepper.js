// The stepper: the list of passes, one pass's diff and explanation, and the pictures below them.
import { h, prose, choices, themedRoot } from "./dom.js";
import { diffView } from "./code_view.js";
import { familyTree, scrollToMarked, sourceAndCuda } from "./relatives.js";
import { mountPicture } from "./pictures.js";

const WHOLE_PASS = -1, ENDS = "Python and CUDA", TAB_OF = { domain: "Domains", layout: "Layouts" };

export class Stepper {
  // `host.request(message)` asks Python to run something, and `host.onSelect(name)` tells it where the reader is.
  constructor(root, data, host) {
    Object.assign(this, { root, data, host, family: familyTree(data), pass: 0, step: WHOLE_PASS, search: "", tab: ENDS });
    Object.assign(this, { relatives: new Set(), sourceLines: new Set(), selections: {}, picture: null });
    this.ends = sourceAndCuda(data, () => this.mark());
    this.passButtons = data.passes.map((pass, at) => h("button.wb-pass", { onclick: () => this.go(at) }, h("span", pass.name), changeCounts(pass)));
    this.actions = [
      h("button.wb-action", "Simulate", { title: "Run this snapshot on random inputs", onclick: () => this.run("simulate") }),
      h("button.wb-action.wb-primary", "Launch", { title: "Run the final kernel on a GPU", onclick: () => this.run("launch") }),
    ];
    const search = h("input.wb-search", { type: "search", placeholder: "Find in every pass", "aria-label": "Find in every pass" });
    search.oninput = () => { this.search = search.value; this.drawPass(); };
    const rail = data.passes.flatMap((pass, at) => [at > 0 && pass.group !== data.passes[at - 1].group && h(".wb-group", pass.group), this.passButtons[at]]);
    [this.banner, this.upper, this.lower] = [h(".wb-banner", { role: "status" }), h(".wb-upper"), h(".wb-lower")];
    root.classList.add("wb-stepper");
    root.tabIndex = 0;
    root.append(
      h(".wb-header", h("b", data.title), h("span.wb-chip", data.target), h("span.wb-push"), search, this.actions),
      this.banner,
      h(".wb-columns", h("nav.wb-rail", rail, h(".wb-keys", "↑ ↓ passes", h("br"), "← → steps")), h(".wb-main", this.upper, this.lower)),
    );
    root.onkeydown = (event) => this.onKey(event);
    root.onclick = ({ target }) => target.closest(".wb-line") && getSelection().isCollapsed && this.onLine(target.closest(".wb-line"));
  }

  get current() { return this.data.passes[this.pass]; }

  select(name) {
    const at = this.data.passes.findIndex((pass) => pass.name === name);
    if (at >= 0 && (at !== this.pass || !this.upper.firstChild)) this.go(at);
  }

  go(pass, step = WHOLE_PASS) {
    if (!this.data.passes[pass]) return;
    const hadFocus = this.root.contains(document.activeElement);
    Object.assign(this, { pass, step });
    const picture = this.current.steps[step]?.picture ?? this.current.pictures[0];
    if (picture !== undefined) Object.assign(this, { picture, tab: TAB_OF[this.data.pictures[picture].kind] });
    this.drawPass();
    this.drawTabs();
    if (hadFocus && !this.root.contains(document.activeElement)) this.root.focus({ preventScroll: true });
    this.host.onSelect(this.current.name);
  }

  // Forwards or backwards through every step of every pass.
  advance(by) {
    const step = this.step + by;
    if (step >= this.current.steps.length) this.go(this.pass + 1);
    else if (step >= WHOLE_PASS) this.go(this.pass, step);
    else if (this.pass > 0) this.go(this.pass - 1, this.data.passes[this.pass - 1].steps.length - 1);
  }

  onKey(event) {
    if (event.target.matches("input") || event.ctrlKey || event.metaKey || event.altKey) return;
    const action = {
      ArrowDown: () => this.go(this.pass + 1), ArrowUp: () => this.go(this.pass - 1),
      ArrowRight: () => this.advance(1), ArrowLeft: () => this.advance(-1),
      Home: () => this.go(0), End: () => this.go(this.data.passes.length - 1),
      Escape: () => this.relate([]), "/": () => this.root.querySelector(".wb-search").focus(),
    }[event.key];
    if (!action) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  }

  // ---- The pass

  drawPass() {
    const pass = this.current, step = pass.steps[this.step], { data, search } = this;
    const mentions = ([line]) => search && data.lines[line][0].includes(search);
    const keep = (line) => mentions(line) || this.relatives.has(line[1]);
    data.passes.forEach(({ diff }, at) => {
      const touched = (row) => Array.isArray(row) && [diff.before, diff.after].some((side, index) => row[index] !== null && mentions(data.listings[side][row[index]]));
      this.passButtons[at].setAttribute("aria-current", at === this.pass);
      this.passButtons[at].classList.toggle("wb-found", Boolean(search) && diff.rows.some(touched));
    });
    const position = step ? `step ${this.step + 1} of ${pass.steps.length}` : pass.steps.length ? `all ${pass.steps.length} steps` : "whole pass";
    const arrow = (label, title, by) => h("button.wb-arrow", label, { title, "aria-label": title, onclick: () => this.advance(by) });
    this.upper.replaceChildren(
      h(".wb-title", h("div", h("h3", pass.name), h("span", prose(pass.summary))),
        h(".wb-stepping", arrow("◀", "Previous step", -1), h("span", pass.steps.length === 1 && !step ? "1 step" : position), arrow("▶", "Next step", 1))),
      diffView(data, step?.diff ?? pass.diff, { search, keep, onAdded: () => this.mark() }),
      step ? h(".wb-why", h("b", step.title), h("p", prose(step.why))) : this.notes(pass),
    );
    this.mark(step && !step.diff ? this.family.relativesOf([step.origin]) : undefined);
    scrollToMarked(this.upper.querySelector(".wb-diff"));
  }

  notes(pass) {
    const paragraphs = pass.explanation.map(({ text, code }) => (code ? h("pre", code) : h("p", prose(text))));
    const link = (text, onclick) => h("li", h("button", prose(text), { onclick }));
    const remarks = pass.remarks.slice(0, 200).map(({ text, origin }) => link(text, () => this.relate([origin])));
    if (pass.remarks.length > 200) remarks.push(h("li", `and ${pass.remarks.length - 200} more, in .remarks`));
    const steps = pass.steps.map(({ title }, at) => link(title, () => this.go(this.pass, at)));
    return h(".wb-notes",
      paragraphs.length > 0 && h("section.wb-explanation", h("h4", "How it works"), paragraphs),
      remarks.length + steps.length > 0 && h("section.wb-decisions",
        steps.length > 0 && [h("h4", "Steps"), h("ol", steps)], remarks.length > 0 && [h("h4", "Remarks"), h("ul", remarks)]));
  }

  // ---- The tabs

  drawTabs() {
    const { pictures } = this.data, inTab = (tab) => pictures.map((_, at) => at).filter((at) => TAB_OF[pictures[at].kind] === tab);
    const tabs = [...Object.values(TAB_OF).filter((tab) => inTab(tab).length), ENDS], offered = inTab(this.tab);
    if (offered.length && !offered.includes(this.picture)) this.picture = offered[0];
    const key = `${this.tab} ${this.picture}`;
    if (key === this.drawnTab) return;
    this.drawnTab = key;
    const choose = (change) => { Object.assign(this, change); this.drawTabs(); this.root.focus({ preventScroll: true }); };
    const picker = h("select", { "aria-label": "Picture", onchange: () => choose({ picture: +picker.value }) }, offered.map((at) => h("option", pictures[at].title, { value: at })));
    picker.value = this.picture;
    const hint = h("span.wb-muted", "Click any line to mark its relatives.");
    this.lower.replaceChildren(h(".wb-tabbar", choices(tabs, tabs.indexOf(this.tab), (at) => choose({ tab: tabs[at] }), "wb-tabs"), h("span.wb-push"), offered.length > 1 && picker, !offered.length && hint));
    this.view = null;
    if (offered.length) {
      const at = this.picture;
      this.view = mountPicture(this.lower, pictures[at], this.selections[at] ?? {}, (selection) => { this.selections[at] = selection; });
    } else {
      this.lower.append(this.ends.element);
      this.mark();
      this.ends.reveal(this.relatives, null);
    }
  }

  // ---- Relatives

  onLine(line) {
    const place = line.dataset.source?.split(":").map(Number), origin = +line.dataset.origin;
    this.relate(place ? this.family.writtenAt(...place) : origin ? [origin] : [], line);
  }

  relate(origins, clicked = null) {
    this.relatives = this.family.relativesOf(origins);
    // Only ancestors say where a line was written; its descendants may also stem from other lines.
    this.sourceLines = this.family.sourceLinesOf(this.family.ancestorsOf(origins));
    if (origins.length) this.tab = ENDS;
    if (!this.upper.contains(clicked)) this.drawPass();
    this.drawTabs();
    this.mark();
    this.ends.reveal(this.relatives, clicked);
    this.root.focus({ preventScroll: true });
  }

  mark(relatives = this.relatives) {
    for (const line of this.root.querySelectorAll(".wb-line"))
      line.classList.toggle("wb-related", this.sourceLines.has(line.dataset.source) || relatives.has(+line.dataset.origin));
  }

  // ---- Running

  run(action, snapshot = this.current.name) {
    this.report({ tone: "busy", text: action === "launch" ? "Building and launching…" : `Simulating \`${snapshot}\`…` });
    this.host.request({ action, snapshot });
  }

  report({ tone, text, offer }) {
    const instead = offer && h("button.wb-action", "Simulate it instead", { onclick: () => this.run(offer, this.data.passes.at(-1).name) });
    this.banner.dataset.tone = tone;
    this.banner.replaceChildren(h("span", { good: "✓ ", bad: "✗ " }[tone] ?? "", prose(text)), instead || "");
  }
}

function changeCounts({ added, removed }) {
  return h("small", added > 0 && h("span.wb-plus", `+${added}`), removed > 0 && h("span.wb-minus", `−${removed}`), !added && !removed && "·");
}
