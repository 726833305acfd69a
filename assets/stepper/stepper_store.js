// The browser's copy of a page from views/stepper.py. Parts that it lacks are fetched from Python, once.

export class PageStore {
  lines = [];
  listings = [];
  origins = {};
  children = {};
  pending = {};

  // `ask(request)` gives a promise of Python's answer. A saved file has none.
  constructor(data, ask) {
    this.ask = ask;
    this.parts = { ...data.parts };
    this.merge(data.tables);
  }

  merge({ from, lines, listings, origins, sources }) {
    lines.forEach((line, at) => {
      this.lines[from.lines + at] = line;
    });
    listings.forEach((listing, at) => {
      this.listings[from.listings + at] = listing;
    });
    for (const [id, origin] of Object.entries(origins)) {
      if (!this.origins[id]) { for (const parent of origin.parents) (this.children[parent] ??= []).push(+id); }
      this.origins[id] = origin;
    }
    this.sources = sources;
  }

  async compute(part, parameters = {}) {
    if (!this.ask) return { refused: "This needs Python. Open the file with `wb.load` in a notebook." };
    const have = {
      lines: this.lines.length,
      listings: this.listings.length,
      origins: Object.keys(this.origins).length,
    };
    const { value, tables, failure } = await this.ask({ action: "fetch", part, have, arguments: parameters });
    if (tables) this.merge(tables);
    return value ?? { refused: failure, mayWorkLater: true };
  }

  load(part) {
    return this.parts[part] ? Promise.resolve() : (this.pending[part] ??= this.compute(part).then((value) => {
      this.parts[part] = value;
    }));
  }

  // What an interrupt cut short is asked for again when it is next wanted.
  forgetFailures() {
    for (const part of Object.keys(this.pending).filter((each) => this.parts[each]?.mayWorkLater)) {
      delete this.parts[part];
      delete this.pending[part];
    }
  }

  // The part if it is here. If not, undefined, and `redraw` is called when it arrives.
  get(part, redraw) {
    if (!this.parts[part]) this.load(part).then(redraw);
    return this.parts[part];
  }

  textOf(listing) {
    return this.listings[listing].rows.map(([line]) => `${this.lines[line]}\n`).join("");
  }
}
