// The entry point of widgets/stepper.py.
import { themedRoot } from "./dom.js";
import { Stepper } from "./stepper.js";

export default {
  render({ model, el }) {
    let stepper, asked = 0;
    const { root, dispose } = themedRoot(el, () => stepper.tabs.view?.paint());
    // Every view of a widget hears every answer, so each numbers its requests under a name of its own.
    const waiting = new Map(), view = Math.random();
    const ask = (request) => new Promise((resolve) => {
      const id = `${view} ${asked++}`;
      waiting.set(id, resolve);
      model.send({ ...request, id });
    });
    const onSelect = (name) => { model.set("selected", name); model.save_changes(); };
    const open = () => {
      const hadFocus = root.contains(document.activeElement);
      stepper?.close();
      waiting.clear();
      stepper = new Stepper(root, model.get("data"), { ask, onSelect });
      stepper.open(model.get("selected"));
      if (hadFocus) root.focus({ preventScroll: true });
    };
    open();
    model.on("change:data", open);
    model.on("change:selected", () => stepper.select(model.get("selected")));
    model.on("msg:custom", (message) => {
      if (!waiting.has(message.id)) return;
      if (message.tone === "busy") return stepper.actions.report(message);
      waiting.get(message.id)(message);
      waiting.delete(message.id);
    });
    return () => { stepper.close(); dispose(); };
  },
};
