// The entry point of widgets/stepper.py.
import { themedRoot } from "../lib/dom.js";
import { KernelLink } from "../lib/kernel_link.js";
import { Stepper } from "./stepper.js";

export default {
  render({ model, el }) {
    let stepper;
    const { root, dispose } = themedRoot(el, () => stepper.tabs.view?.paint());
    const link = new KernelLink(model, root, (report) => stepper.actions.report(report));
    const open = () => {
      const hadFocus = root.contains(document.activeElement);
      stepper?.close();
      link.dropRequests();
      stepper = new Stepper(root, model.get("data"), { ask: link.ask, onSelect: (name) => link.set("selected", name) });
      stepper.open(model.get("selected"));
      showVerdict();
      if (hadFocus) root.focus({ preventScroll: true });
    };
    // It reaches every view, and outlasts a reload. Only the view that asked for it turns to the pass at fault.
    const showVerdict = () =>
      model.get("verdict").text && stepper.actions.report({ ...model.get("verdict"), blame: null });
    open();
    model.on("change:data", open);
    model.on("change:verdict", showVerdict);
    model.on("change:selected", () => stepper.select(model.get("selected")));
    return () => {
      stepper.close();
      link.dropRequests();
      dispose();
    };
  },
};
