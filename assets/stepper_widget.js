// The entry point of widgets/stepper.py.
import { themedRoot } from "./dom.js";
import { Stepper } from "./stepper.js";

export default {
  render({ model, el }) {
    const { root, dispose } = themedRoot(el, () => stepper.view?.paint());
    const stepper = new Stepper(root, model.get("data"), {
      request: (message) => model.send(message),
      onSelect(name) {
        model.set("selected", name);
        model.save_changes();
      },
    });
    stepper.select(model.get("selected"));
    model.on("change:selected", () => stepper.select(model.get("selected")));
    model.on("msg:custom", (report) => stepper.report(report));
    return dispose;
  },
};
