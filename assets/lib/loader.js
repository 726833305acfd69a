// What a widget sends as its module. The real one comes packed, and a page loads it once however many widgets it has.
import { importPacked } from "./unpack.js";

export default async function () {
  const modules = (globalThis.workbenchModules ??= new Map()), code = "PACKED_MODULE";
  if (!modules.has(code)) modules.set(code, importPacked(code));
  return (await modules.get(code)).default;
}
