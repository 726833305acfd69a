// Makes a gesture in a widget `count` times, and gives the seconds from each until its effect has been painted.
(async (root, [name, count]) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const isWaitingForPython = () =>
    [...root.querySelectorAll(".wb-stand-in")].some((each) => each.textContent === "Working…");
  const gestures = {
    step: () => root.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" })),
    click: (at) => [...root.querySelectorAll(".wb-upper .wb-line:not(.wb-absent)")].at(at % 4).click(),
    hover(at) {
      const canvas = root.querySelector("canvas"), { left, top } = canvas.getBoundingClientRect();
      canvas.dispatchEvent(new MouseEvent("mousemove", { clientX: left + 40 + at * 19, clientY: top + 20 + at * 17 }));
    },
    slide(at) {
      const slider = root.querySelector("input[type=range]");
      slider.value = (slider.max * at) / (count - 1);
      slider.dispatchEvent(new Event("input"));
    },
  };
  // The seconds that each frame of an animation takes.
  async function frames() {
    const stamps = [];
    root.querySelector(".wb-player").click();
    while (stamps.length <= count) stamps.push(await new Promise(requestAnimationFrame));
    root.querySelector(".wb-player").click();
    return stamps.slice(1).map((stamp, at) => (stamp - stamps[at]) / 1000);
  }
  const times = [];
  root.scrollIntoView();
  while (isWaitingForPython()) await painted();
  if (name === "play") return frames();
  for (let at = 0; at < count; at++) {
    await new Promise((done) => setTimeout(done, name === "step" ? 200 : 60));
    const start = performance.now();
    gestures[name](at);
    do await painted(); while (isWaitingForPython());
    times.push((performance.now() - start) / 1000);
  }
  return times;
});
