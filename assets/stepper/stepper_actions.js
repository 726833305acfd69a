// The stepper's buttons, which all need Python, and the banner on which Python answers.
import { h, prose } from "../lib/dom.js";

export class StepperActions {
  constructor(stepper) {
    const { host, data } = stepper;
    Object.assign(this, { stepper, host, banner: h(".wb-banner", { role: "status" }) });
    const button = (label, title, onclick, kind = "") => h(`button.wb-action${kind}`, label, { title, onclick });
    this.runners = [
      button("Simulate", "Run this snapshot on random inputs", () => this.run("simulate")),
      button(
        "Verify",
        "Find the first pass that changes the result or brings in a fault",
        () => this.run("verify"),
        ".wb-primary",
      ),
      button("Launch", "Run the final code on real hardware", () => this.run("launch")),
    ];
    this.buttons = !host.ask ? [] : [
      ...this.runners,
      button("Edit", "Change this snapshot, and run the remaining passes on it", () => stepper.edit(true)),
      data.isEdited &&
      button("Undo edit", "Go back to the trace as it was before the last edit", () => host.ask({ action: "undo" })),
      button("Save", "Download this trace as one HTML file that works offline", () => this.save()),
    ];
  }

  async run(action, snapshot = this.stepper.current.name) {
    this.report({
      tone: "busy",
      text: { launch: "Building and launching…", verify: "Verifying…", simulate: `Simulating \`${snapshot}\`…` }[
        action
      ],
    });
    this.report(await this.host.ask({ action, snapshot }));
  }

  async save() {
    const answer = await this.host.ask({ action: "save" });
    if (!answer.html) return this.report(answer);
    const href = URL.createObjectURL(new Blob([answer.html], { type: "text/html" }));
    h("a", { href, download: `${this.stepper.data.title}.html` }).click();
    URL.revokeObjectURL(href);
  }

  // `marks` go on the list of passes, and `blame` is a snapshot to turn to, with the statements at fault.
  report({ failure, tone = "bad", text = failure, details, offer, fraction, marks, blame }) {
    const isBusy = tone === "busy";
    const { stepper } = this;
    for (const runner of this.runners) runner.disabled = isBusy;
    if (!isBusy || this.banner.dataset.tone !== "busy") {
      // Progress arrives often, and a button that is replaced under the pointer loses its click.
      const action = (label, onclick) => h("button.wb-action", label, { onclick });
      this.message = h("div");
      this.progress = h("progress", { max: 1 });
      this.banner.replaceChildren(
        this.message,
        ...(isBusy ? [this.progress, action("Stop", () => this.host.ask({ action: "stop" }))] : []),
        ...(offer ? [action("Simulate it instead", () => this.run(offer, stepper.data.passes.at(-1).name))] : []),
      );
    }
    this.banner.dataset.tone = tone;
    this.message.replaceChildren(
      h("span", { good: "✓ ", bad: "✗ " }[tone] ?? "", prose(text)),
      ...(details ? [h(".wb-details", prose(details))] : []),
    );
    if (fraction !== undefined) this.progress.value = fraction;
    if (marks) stepper.rail.showMarks(marks);
    if (blame) {
      stepper.go(
        stepper.data.passes.findIndex(({ name }) => name === blame.snapshot),
        blame.step ?? undefined,
      );
      stepper.relate(blame.origins, { reveal: true, takesFocus: false });
    }
  }
}
