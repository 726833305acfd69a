// One view's requests to widgets/base.py. No request waits in silence: if the kernel is busy or gone, the view says so.
import { h } from "./dom.js";

const PING_MS = 1000;
const PATIENCE_MS = 3000;
const GONE =
  "The Python kernel that made this has stopped. What is here can still be read; run the cell again for the rest.";
const SILENT =
  "The Python kernel is not answering. If it is busy, this goes on when it is free. If it has stopped, run the cell again.";

export class KernelLink {
  name = Math.random(); // every view of a widget hears every answer, so each numbers its requests under its own name
  asked = 0;
  waiting = new Map();
  pingedAt = null;
  isGone = false;
  notice = h(".wb-notice", { role: "status" });

  constructor(model, root) {
    Object.assign(this, { model, root });
    model.on("comm_live_update", () => this.giveUp());
    model.on("msg:custom", (message) => {
      this.pingedAt = null;
      this.say("");
      for (const answer of message.answers ?? [message]) this.receive(answer);
    });
  }

  // The reply to a ping repeats what Python's other threads have sent, so an answer may come twice.
  receive(answer) {
    const waiter = this.waiting.get(answer.id);
    if (answer.tone === "busy") return waiter?.onProgress(answer);
    this.waiting.delete(answer.id);
    waiter?.resolve(answer);
  }

  // Whether this view made the request with that id.
  made(id) {
    return id?.startsWith(`${this.name} `);
  }

  // A promise of Python's answer. If there can be none, the answer has `failure`, which is a text.
  // `onProgress(message)` hears the reports that come before the answer.
  ask = (request, onProgress = () => {}) =>
    new Promise((resolve) => {
      if (this.isGone) return resolve({ failure: "This needs the Python kernel, which has stopped." });
      const id = `${this.name} ${this.asked++}`;
      this.waiting.set(id, { resolve, onProgress });
      this.timer ??= setInterval(() => this.checkPulse(), PING_MS);
      this.send({ ...request, id });
    });

  set(trait, value) {
    this.model.set(trait, value);
    this.model.save_changes();
  }

  send(message) {
    try {
      this.model.send(message);
    } catch {
      this.giveUp();
    }
  }

  // Only a restart is announced. A kernel that is busy, has crashed or was shut down just fails to answer a ping.
  checkPulse() {
    if (!this.waiting.size) return this.dropRequests();
    if (this.pingedAt === null) {
      this.pingedAt = Date.now();
      this.send({ action: "ping", waiting: [...this.waiting.keys()] });
    } else if (Date.now() - this.pingedAt > PATIENCE_MS) this.say(SILENT);
  }

  giveUp() {
    this.isGone = true;
    this.say(GONE);
    for (const { resolve } of this.waiting.values()) {
      resolve({ failure: "The Python kernel stopped before it had answered." });
    }
    this.dropRequests();
  }

  dropRequests() {
    this.waiting.clear();
    clearInterval(this.timer);
    this.timer = null;
  }

  say(text) {
    this.notice.textContent = text;
    if (text) this.root.prepend(this.notice);
    else this.notice.remove();
  }
}
