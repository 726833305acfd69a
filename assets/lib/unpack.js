// The inverse of `packed` in widgets/bundle.py, as a Response, which can be read as text or as JSON.
export function unpacked(base64) {
  const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

export async function importPacked(base64) {
  const address = URL.createObjectURL(new Blob([await unpacked(base64).text()], { type: "text/javascript" }));
  return import(address).finally(() => URL.revokeObjectURL(address));
}
