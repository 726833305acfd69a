// Every thread, or every bank, in rows of 32. It is the key to the colours, and can be pointed at.
import { sharpCanvas } from "../../lib/canvas.js";
import { css, INK, themeColours } from "../../lib/colours.js";
import { clamp } from "../../lib/numbers.js";

export function ownerStrip(count, name, width, { onPoint, onPick, onLeave }) {
  const rows = Math.ceil(count / 32);
  const pitch = Math.floor(width / 32);
  const height = rows > 8 ? 5 : 14;
  const left = rows > 1 ? 50 : 0;
  const strip = sharpCanvas(left + 32 * pitch, rows * height, `Each ${name}. Point at one to mark its elements.`);
  const { pen } = strip;
  const under = (event) => {
    const [y, x] = strip.pointer(event);
    const row = clamp(Math.floor(y / height), 0, rows - 1);
    return Math.min(count - 1, row * 32 + clamp(Math.floor((x - left) / pitch), 0, 31));
  };
  strip.canvas.onmousemove = (event) => onPoint(under(event));
  strip.canvas.onclick = (event) => onPick(under(event));
  strip.canvas.onmouseleave = onLeave;

  function paint(colourOf, marked) {
    const colours = themeColours(strip.canvas);
    strip.clear();
    for (let owner = 0; owner < count; owner++) {
      const row = owner >> 5;
      const x = left + (owner % 32) * pitch;
      const y = row * height;
      const isMarked = marked.has(owner);
      pen.fillStyle = colours.muted;
      if (left && owner % (rows > 8 ? 128 : 32) === 0) pen.fillText(`warp ${row}`, 24, y + 7);
      pen.fillStyle = isMarked ? colours.text : colourOf ? css(colourOf(owner)) : colours.domain;
      pen.fillRect(x, y, pitch - 1, height - 1);
      pen.fillStyle = isMarked ? colours.page : colourOf ? INK : colours.text;
      if (rows <= 8 && (isMarked || rows === 1 || owner % 4 === 0)) {
        pen.fillText(owner, x + pitch / 2 - 0.5, y + 7, pitch - 2);
      }
    }
  }

  return { canvas: strip.canvas, paint };
}
