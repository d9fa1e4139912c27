/** The connection to the kernel: synced state, commands, and requests that get an answer or an error. */

/**
 * @typedef {object} Model anywidget's model, as far as it is used here
 * @property {(name: string) => any} get
 * @property {(event: string, listener: (...args: any[]) => void) => void} on
 * @property {(event: string, listener: (...args: any[]) => void) => void} off
 * @property {(message: object) => void} send
 * @property {any} [widget_manager] in JupyterLab, it has the `kernel`, and the notebook as `context`
 */

const ENDED = ["restarting", "autorestarting", "terminating", "dead"];

export class Link {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    /** @type {(() => void)[]} */
    this.cleanups = [];
    this.gone = false;
    /** @type {((error: Error) => void)[]} what ends each request without an answer */
    this.refusals = [];
    /** Called once, when the kernel is found to be gone. */
    this.lost = () => {};
    this.on("comm:close", () => this.lose());
    const kernel = model.widget_manager?.kernel;
    const check = () => (kernel.isDisposed || ENDED.includes(kernel.status)) && this.lose();
    for (const signal of kernel?.statusChanged ? [kernel.statusChanged, kernel.disposed] : []) {
      signal.connect(check);
      this.cleanups.push(() => signal.disconnect(check));
    }
  }

  lose() {
    if (this.gone) return;
    this.gone = true;
    for (const refuse of this.refusals) refuse(new Error("The kernel is gone."));
    this.lost();
  }

  /**
   * @param {string} event
   * @param {(...args: any[]) => void} listener
   */
  on(event, listener) {
    this.model.on(event, listener);
    this.cleanups.push(() => this.model.off(event, listener));
  }

  /** @param {string} name */
  tell(name, values = {}) {
    if (this.gone) return;
    try {
      this.model.send({ ...values, do: name });
    } catch {
      this.lose();
    }
  }

  /**
   * @param {string} what
   * @returns {Promise<BlobPart>}
   */
  ask(what, about = {}) {
    if (this.gone) return Promise.reject(new Error("The kernel is gone."));
    const id = Math.random();
    return new Promise((resolve, reject) => {
      /** @type {(message: any, buffers: BlobPart[]) => void} */
      const listener = (message, buffers) => {
        if (message.answer !== id) return;
        // Both would keep the answer in memory, which may be one piece of gigabytes.
        this.model.off("msg:custom", listener);
        this.refusals = this.refusals.filter((other) => other !== reject);
        if (message.error) reject(new Error(message.error));
        else resolve(buffers[0]);
      };
      this.refusals.push(reject);
      this.model.on("msg:custom", listener);
      this.model.send({ ask: what, id, about });
    });
  }

  close() {
    for (const cleanup of this.cleanups) cleanup();
  }
}
