// Every text that the reader has written in one cell's stepper. The browser keeps them, so they outlast the cell's
// output, the kernel and the page. A snapshot has a *draft*, which its editor opens with, and earlier *versions*.

const MOST_VERSIONS = 30;

// An object that all views on the page share, and that is also in the browser's storage, if there is room.
function stored(key) {
  const shared = (globalThis.workbenchDrafts ??= new Map());
  if (!shared.has(key)) {
    const value = Object.create(null);
    try {
      Object.assign(value, JSON.parse(localStorage.getItem(key)));
    } catch { /* A sandboxed page has no storage. */ }
    shared.set(key, value);
  }
  return shared.get(key);
}

function store(key, name, value) {
  stored(key)[name] = value;
  try {
    localStorage.setItem(key, JSON.stringify(stored(key)));
  } catch { /* It then lasts as long as the page. */ }
}

export class Drafts {
  // `edits` has the text of each edit that is part of the trace on show.
  constructor({ cell, title, target, edits = {} }) {
    this.edits = new Map(Object.entries(edits));
    this.draftsKey = `workbench drafts ${cell} ${title} ${target}`;
    this.versionsKey = `workbench versions ${cell} ${title} ${target}`;
  }

  of(name) {
    return stored(this.draftsKey)[name];
  }

  versionsOf(name) {
    return stored(this.versionsKey)[name] ?? [];
  }

  // The snapshots whose drafts the trace does not have: not yet run, undone, or replaced by running passes again.
  get waiting() {
    const drafts = Object.entries(stored(this.draftsKey));
    return drafts.filter(([name, text]) => text !== undefined && text !== this.edits.get(name)).map(([name]) => name);
  }

  write(name, text) {
    store(this.draftsKey, name, text);
  }

  keepVersion(name) {
    const text = this.of(name);
    const versions = this.versionsOf(name);
    if (text === undefined || versions.includes(text)) return;
    store(this.versionsKey, name, [...versions, text].slice(-MOST_VERSIONS));
  }

  setAside(name) {
    this.keepVersion(name);
    this.write(name, undefined);
  }
}
