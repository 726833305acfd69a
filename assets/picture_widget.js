// The entry point of widgets/picture.py.
import { themedRoot } from "./dom.js";
import { mountPicture } from "./pictures.js";

export default {
  render({ model, el }) {
    const { root, dispose } = themedRoot(el, () => view.paint());
    const view = mountPicture(root, model.get("data"), model.get("selection"), (selection) => {
      model.set("selection", selection);
      model.save_changes();
    });
    model.on("change:selection", () => view.select(model.get("selection")));
    return () => { view.dispose?.(); dispose(); };
  },
};
