/** The source view beside the graph. The kernel writes its lines; this keeps the right one in sight. */

/**
 * @typedef {object} Shown
 * @property {boolean} [open]
 * @property {string} [why] there is no source
 * @property {string} [stack]
 * @property {string} [rows]
 * @property {string} [foot]
 * @property {number} [line] the one to keep in sight
 * @property {string} [place] changes when the view should scroll to that line
 * @property {string[]} [boxes] those of the graph that belong to the chosen line
 */

const MARGIN = 36; // pixels of context around that line

export class Source {
  /**
   * @param {{part: (selector: string) => HTMLElement, write: (selector: string, html: string) => void}} page
   * @param {import("./link.js").Link} link
   */
  constructor(page, link) {
    this.page = page;
    this.lines = page.part(".os-lines");
    this.toggle = page.part("[data-command=source]");
    this.title = this.toggle.title;
    /** @type {Shown} */
    this.shown = {};
    this.scrolledFor = "";
    this.top = 0;
    this.lines.addEventListener("scroll", () => {
      this.top = this.lines.scrollTop;
    });
    /** @type {Element[]} */
    this.lit = [];
    this.lines.addEventListener("click", (event) => {
      const target = /** @type {Element} */ (event.target);
      const visit = target.closest("[data-visit]")?.getAttribute("data-visit");
      const isCopying = document.getSelection()?.isCollapsed === false;
      if (visit && !isCopying && !target.closest("button")) link.tell("source_line", JSON.parse(visit));
    });
  }

  /** @param {Shown} shown */
  show(shown) {
    const { open = false, why = "", stack = "", rows = "", foot = "" } = shown;
    this.shown = shown;
    this.page.part(".os-code").hidden = !open;
    this.toggle.setAttribute("aria-pressed", String(open));
    this.toggle.title = why || this.title;
    this.page.write(".os-callers", stack);
    this.page.write(".os-lines", rows);
    this.page.write(".os-code footer", foot);
    this.lines.scrollTop ||= this.top; // The browser forgets it when the debugger is put into a new output.
    const place = `${shown.place} ${this.lines.clientWidth} ${this.lines.clientHeight}`;
    if (place !== this.scrolledFor) this.reveal(this.lines.querySelector(`[data-line="${shown.line}"]`));
    [this.scrolledFor, this.top] = [place, this.lines.scrollTop];
  }

  /**
   * scrollIntoView would move the notebook too.
   * @param {Element | null} row
   */
  reveal(row) {
    if (!row) return;
    const [inner, outer] = [row.getBoundingClientRect(), this.lines.getBoundingClientRect()];
    const margin = Math.min(MARGIN, (outer.height - inner.height) / 2);
    if (inner.top >= outer.top + margin && inner.bottom <= outer.bottom - margin) return;
    this.lines.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
  }

  /** @param {Map<string, Element>} boxes */
  light(boxes) {
    for (const box of this.lit) box.classList.remove("os-of-line");
    this.lit = (this.shown.boxes ?? []).flatMap((id) => boxes.get(id) ?? []);
    for (const box of this.lit) box.classList.add("os-of-line");
  }
}
