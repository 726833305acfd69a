// What a widget sends as its module. The real one comes packed, and a page loads it once however many widgets it has.
import { unpacked } from "./unpack.js";

async function load(code) {
  const address = URL.createObjectURL(new Blob([await unpacked(code).text()], { type: "text/javascript" }));
  return import(address).finally(() => URL.revokeObjectURL(address));
}

export default async function () {
  const modules = (globalThis.workbenchModules ??= new Map()), code = "PACKED_MODULE";
  if (!modules.has(code)) modules.set(code, load(code));
  return (await modules.get(code)).default;
}
