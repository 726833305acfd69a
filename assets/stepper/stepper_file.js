// The entry point of a saved trace, which has no Python to ask.
import { themedRoot } from "../lib/dom.js";
import { Stepper } from "./stepper.js";
import { unpacked } from "../lib/unpack.js";

const fragmentFor = (name) => `#${encodeURIComponent(name)}`;

async function openSavedTrace() {
  const { page, selected } = await unpacked(document.getElementById("wb-page").textContent).json();
  if (matchMedia("(prefers-color-scheme: dark)").matches) document.documentElement.setAttribute("theme", "dark");
  const { root } = themedRoot(document.body, () => {});
  const stepper = new Stepper(root, page, { onSelect: (name) => history.replaceState(null, "", fragmentFor(name)) });
  stepper.open(page.passes.find(({ name }) => fragmentFor(name) === location.hash)?.name ?? selected);
  root.focus();
}

openSavedTrace();
