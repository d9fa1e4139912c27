/** A line for each background job, with its progress and Stop. A download is a job of the page's own. */
import { focusedIn } from "./fields.js";

/** @typedef {{id: number | string, doing: string, detail: string, done: number | null}} Job */

const ROW = `<span><b></b> <small class="os-dim"></small></span><progress></progress><button type="button">Stop</button>`;

export class Jobs {
  /**
   * @param {HTMLElement} root
   * @param {import("./link.js").Link} link
   */
  constructor(root, link) {
    this.root = root;
    this.holder = /** @type {HTMLElement} */ (root.querySelector(".os-jobs"));
    this.link = link;
    /** @type {Map<Job["id"], HTMLElement>} */
    this.rows = new Map();
    /** @type {Map<Job["id"], Job>} */
    this.downloads = new Map();
    root.addEventListener("click", ({ target }) => {
      const file = /** @type {Element} */ (target).closest("[data-download]")?.getAttribute("data-download");
      if (file) this.download(JSON.parse(file));
    });
  }

  /** A row is changed in place, since a button that is replaced under the mouse loses its click. */
  show() {
    /** @type {Job[]} */
    const jobs = this.link.gone ? [] : [...this.link.model.get("jobs"), ...this.downloads.values()];
    for (const [id, row] of this.rows) {
      if (jobs.some((job) => job.id === id)) continue;
      if (focusedIn(row)) this.root.focus({ preventScroll: true });
      row.remove();
      this.rows.delete(id);
    }
    for (const { id, doing, detail, done } of jobs) {
      const [words, bar] = (this.rows.get(id) ?? this.add(id)).children;
      words.children[0].textContent = doing;
      words.children[1].textContent = detail;
      bar.setAttribute("aria-label", doing);
      if (done === null) bar.removeAttribute("value");
      else bar.setAttribute("value", String(done));
    }
  }

  /** @param {Job["id"]} id */
  add(id) {
    const row = Object.assign(document.createElement("div"), { className: "os-job", innerHTML: ROW });
    row.children[2].addEventListener("click", () => {
      if (this.downloads.delete(id)) this.show();
      else this.link.tell("stop", { number: id });
    });
    this.rows.set(id, row);
    return this.holder.appendChild(row);
  }

  /**
   * The file comes from the kernel in pieces, so it needs no address and may lie outside the server's folder.
   * @param {{number: number, name: string, size: number}} file
   */
  async download({ number, name, size }) {
    const id = `file ${number}`;
    if (this.downloads.has(id)) return;
    /** @type {Job} */
    const job = { id, doing: `Downloading ${name}`, detail: "", done: 0 };
    this.downloads.set(id, job);
    /** @type {Blob[]} A browser moves blobs to its disk when they grow large. */
    const pieces = [];
    for (let start = 0; start < size; start += pieces[pieces.length - 1].size) {
      Object.assign(job, { done: start / size, detail: `${Math.floor((100 * start) / size)}%` });
      this.show();
      try {
        pieces.push(new Blob([await this.link.ask("file", { number, start })]));
      } catch (error) {
        this.downloads.delete(id);
        this.link.tell("download_failed", { why: /** @type {Error} */ (error).message });
        return this.show();
      }
      if (this.downloads.get(id) !== job) return;
    }
    const href = URL.createObjectURL(new Blob(pieces, { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    this.downloads.delete(id);
    this.show();
  }
}
