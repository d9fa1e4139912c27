/** The drop zone of `onnxscope.upload()`. It sends files in pieces, each after the answer to the last. */
import { coverWithBox } from "./places.js";

/**
 * @typedef {object} Model anywidget's model, as far as it is used here
 * @property {(name: string) => string} get
 * @property {(event: string, listener: (...args: any[]) => void) => void} on
 * @property {(event: string, listener: (...args: any[]) => void) => void} off
 * @property {(message: object, callbacks?: undefined, buffers?: ArrayBuffer[]) => void} send
 */

const PIECE = 4 * 2 ** 20; // a Jupyter server drops a message of more than 10 MB
const PATIENCE = 5000; // milliseconds
const WAITING = "Waiting for the kernel. If it was restarted, run this cell again.";
const GONE = "The kernel is gone. Run this cell again.";

class DropZone {
  /**
   * @param {Model} model
   * @param {HTMLElement} root
   */
  constructor(model, root) {
    this.model = model;
    this.root = root;
    /** @type {Map<number, (ok: boolean) => void>} */
    this.awaited = new Map();
    /** It settles when all uploads so far have ended. Files are sent in the order in which they were dropped. */
    this.queue = Promise.resolve();
    /** How many uploads and commands are under way. */
    this.busy = 0;
    root.innerHTML = model.get("frame");
    this.bar = /** @type {HTMLProgressElement} */ (this.part("progress"));
    this.listenToButtons();
    this.listenToDrops();
  }

  /** @param {string} selector */
  part(selector) {
    return /** @type {HTMLElement} */ (this.root.querySelector(selector));
  }

  listenToButtons() {
    const picker = /** @type {HTMLInputElement} */ (this.part("input"));
    this.part(".os-choose").addEventListener("click", () => picker.click());
    this.part(".os-clear").addEventListener("click", () => this.perform(() => this.ask({ do: "clear" })));
    this.part(".os-held").addEventListener("click", (event) => {
      const command = /** @type {Element} */ (event.target).closest("[data-do]")?.getAttribute("data-do");
      if (command) this.perform(() => this.ask(JSON.parse(command)));
    });
    picker.addEventListener("change", () => {
      this.upload([...(picker.files ?? [])]);
      picker.value = ""; // so that the same file can be chosen again after a new export
    });
  }

  listenToDrops() {
    for (const name of /** @type {const} */ (["dragenter", "dragover", "dragleave", "drop"])) {
      this.root.addEventListener(name, (event) => {
        event.preventDefault();
        event.stopPropagation();
        this.root.classList.toggle("os-over", name === "dragenter" || name === "dragover");
        if (name === "drop") this.upload([...(event.dataTransfer?.files ?? [])]);
      });
    }
  }

  /** @param {string} text An empty one hides the progress. */
  say(text) {
    this.part(".os-sending").hidden = !text;
    this.part("[role=status]").textContent = text;
  }

  /**
   * @param {object} message
   * @param {ArrayBuffer[]} buffers
   * @returns {Promise<boolean>} whether to go on; if not, the kernel shows why
   */
  ask(message, buffers = []) {
    const id = Math.random();
    return new Promise((resolve) => {
      this.model.send({ ...message, id }, undefined, buffers);
      this.awaited.set(id, resolve);
    });
  }

  /** @param {{answer: number, ok: boolean}} message */
  answered({ answer, ok }) {
    this.awaited.get(answer)?.(ok);
    this.awaited.delete(answer);
  }

  /** @param {() => Promise<unknown>} work The progress shows until all such work has ended. */
  async perform(work) {
    if (this.busy++ === 0) {
      this.bar.removeAttribute("value");
      this.expect("Starting…");
    }
    let outcome = "";
    try {
      await work();
    } catch {
      outcome = GONE;
    }
    if (--this.busy) return;
    clearTimeout(this.timer);
    this.bar.value = 0;
    this.say(outcome);
  }

  /** @param {string} text What is going on. It gives way to a hint if the kernel stays silent. */
  expect(text) {
    this.say(text);
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.say(`${text} ${WAITING}`), PATIENCE);
  }

  /** @param {File[]} files */
  upload(files) {
    if (!files.length) return;
    const [transfer, earlier] = [Math.random(), this.queue];
    this.queue = this.perform(async () => {
      const announced = files.map(({ name, size }) => ({ name, size }));
      const accepted = await this.ask({ do: "begin", transfer, files: announced });
      await earlier;
      if (accepted) await this.sendAll(transfer, files);
    });
  }

  /**
   * @param {number} transfer
   * @param {File[]} files
   */
  async sendAll(transfer, files) {
    this.bar.max = files.reduce((sum, file) => sum + file.size, 0) || 1;
    this.bar.value = 0;
    for (const [index, file] of files.entries()) await this.sendFile(transfer, index, file);
    this.expect("Opening…");
    await this.ask({ do: "finish", transfer });
  }

  /**
   * @param {number} transfer
   * @param {number} index
   * @param {File} file
   */
  async sendFile(transfer, index, file) {
    for (let offset = 0; offset < file.size; offset += PIECE) {
      this.expect(`Sending ${file.name}… ${Math.floor(100 * this.bar.position)}%`);
      const slice = file.slice(offset, offset + PIECE);
      const piece = await slice.arrayBuffer().catch(() => null);
      if (!piece) await this.ask({ do: "unreadable", transfer, file: index });
      if (!piece || !(await this.ask({ do: "piece", transfer, file: index, offset }, [piece]))) return;
      this.bar.value += slice.size;
    }
  }
}

/** @param {{model: Model, el: HTMLElement}} context */
function render({ model, el }) {
  const root = Object.assign(document.createElement("div"), { className: "os-root os-upload" });
  const zone = new DropZone(model, root);
  const list = () => {
    const held = zone.part(".os-held");
    const scrolled = held.querySelector("ul")?.scrollTop ?? 0;
    held.innerHTML = model.get("held");
    held.querySelector("ul")?.scrollTo(0, scrolled);
  };
  const answered = zone.answered.bind(zone);
  model.on("change:held", list);
  model.on("msg:custom", answered);
  list();
  el.append(root);
  return () => {
    model.off("change:held", list);
    model.off("msg:custom", answered);
  };
}

export default { initialize: coverWithBox, render };
