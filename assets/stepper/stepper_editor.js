// Editing a snapshot. A transparent text area lies over a coloured copy of its text, which also shows the mistake.
import { syntaxColors } from "../lib/code_colors.js";
import { codeFrame } from "../lib/code_view.js";
import { h, prose } from "../lib/dom.js";

export class SnapshotEditor {
  constructor(name, text, { onRun, onClose }) {
    Object.assign(this, {
      colored: h(".wb-colored", { "aria-hidden": "true" }),
      mistake: h(".wb-mistake", { role: "alert" }),
      drawn: [],
    });
    this.area = h("textarea", { spellcheck: "false", wrap: "off", "aria-label": `The text of ${name}` });
    this.area.value = text;
    this.area.oninput = () => this.color();
    this.area.onkeydown = (event) => {
      const action = {
        Enter: event.ctrlKey || event.metaKey || event.shiftKey ? () => onRun(this.area.value) : () => this.newLine(),
        Escape: onClose,
      }[event.key];
      event.stopPropagation();
      if (action) {
        event.preventDefault();
        action();
      }
    };
    const buttons = h(
      ".wb-editor-buttons",
      h("span.wb-muted", "Ctrl+Enter runs. Esc closes, and keeps your edit."),
      h("span.wb-push"),
      h("button.wb-action", "Reset", {
        onclick: () => {
          this.area.value = text;
          this.showMistake();
          this.color();
        },
      }),
      h("button.wb-action", "Close", { onclick: onClose }),
      h("button.wb-action.wb-primary", "Run the remaining passes", { onclick: () => onRun(this.area.value) }),
    );
    this.element = h(
      ".wb-editor",
      codeFrame([`editing ${name}`], h(".wb-code", h(".wb-layers", this.colored, this.area))),
      this.mistake,
      buttons,
    );
    this.color();
  }

  newLine() {
    const before = this.area.value.slice(0, this.area.selectionStart).split("\n").at(-1);
    // Unlike setting the value, this keeps the browser's undo history.
    document.execCommand("insertText", false, `\n${before.match(/^ */)[0]}${before.endsWith(":") ? "    " : ""}`);
  }

  color() {
    const lines = this.area.value.split("\n");
    const rows = this.colored.children;
    lines.forEach((text, at) => {
      if (text === this.drawn[at]) return;
      let done = 0;
      const pieces = syntaxColors(text, "python").flatMap(([start, stop, style]) => [
        text.slice(done, start),
        h(`span.wb-${style}`, text.slice(start, done = stop)),
      ]);
      const row = h("div", h("span.wb-number", at + 1), pieces, text.slice(done));
      if (rows[at]) rows[at].replaceWith(row);
      else this.colored.append(row);
    });
    while (rows.length > lines.length) this.colored.lastChild.remove();
    this.drawn = lines;
  }

  showMistake(text = "", line = null) {
    this.mistake.replaceChildren(...(text ? [line ? `Line ${line}: ` : "", ...prose(text)] : []));
    [...this.colored.children].forEach((row, at) => row.classList.toggle("wb-wrong", at + 1 === line));
    this.colored.querySelector(".wb-wrong")?.scrollIntoView({ block: "nearest" });
  }
}
