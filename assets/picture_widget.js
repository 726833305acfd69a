// The entry point of widgets/picture.py.
import { themedRoot } from "./dom.js";
import { mountPicture } from "./pictures.js";

export default {
  render({ model, el }) {
    const { root, dispose } = themedRoot(el, () => view.paint());
    const waiting = new Map();
    const ask = (request) => new Promise((resolve) => {
      const id = Math.random();
      waiting.set(id, resolve);
      model.send({ id, request });
    });
    model.on("msg:custom", ({ id, value }) => { waiting.get(id)?.(value); waiting.delete(id); });
    const view = mountPicture(root, model.get("data"), model.get("selection"), (selection) => {
      model.set("selection", selection);
      model.save_changes();
    }, { ask, live: true, mark() {} });
    model.on("change:selection", () => view.select(model.get("selection")));
    return () => { view.dispose?.(); dispose(); };
  },
};
