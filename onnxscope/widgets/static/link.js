/** The connection to the kernel: synced state, commands, and requests that get an answer or an error. */

/**
 * @typedef {object} Model anywidget's model, as far as it is used here
 * @property {(name: string) => any} get
 * @property {(event: string, listener: (...args: any[]) => void) => void} on
 * @property {(event: string, listener: (...args: any[]) => void) => void} off
 * @property {(message: object) => void} send
 */

export class Link {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    /** @type {(() => void)[]} */
    this.cleanups = [];
    /** Called when a command finds the kernel gone. */
    this.lost = () => {};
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
    try {
      this.model.send({ ...values, do: name });
    } catch {
      this.lost();
    }
  }

  /**
   * @param {string} what
   * @returns {Promise<BlobPart>}
   */
  ask(what) {
    const id = Math.random();
    return new Promise((resolve, reject) => {
      this.on("msg:custom", (message, buffers) => {
        if (message.answer !== id) return;
        if (message.error) reject(new Error(message.error));
        else resolve(buffers[0]);
      });
      this.model.send({ ask: what, id });
    });
  }

  close() {
    for (const cleanup of this.cleanups) cleanup();
  }
}
