// The entry point of widgets/picture.py.
import { themedRoot } from "../lib/dom.js";
import { KernelLink } from "../lib/kernel_link.js";
import { mountPicture } from "./pictures.js";

export default {
  render({ model, el }) {
    const { root, dispose } = themedRoot(el, () => view.paint());
    const link = new KernelLink(model, root);
    const ask = async (request) => {
      const { value, failure } = await link.ask({ action: "compute", request });
      return value ?? { refused: failure };
    };
    const onSelect = (selection) => link.set("selection", selection);
    const view = mountPicture(root, model.get("data"), model.get("selection"), onSelect, {
      ask,
      live: true,
      mark() {},
    });
    model.on("change:selection", () => view.select(model.get("selection")));
    return () => {
      view.dispose?.();
      link.dropRequests();
      dispose();
    };
  },
};
