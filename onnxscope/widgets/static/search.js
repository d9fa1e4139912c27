/** The search field and its list. The kernel finds the matches; this chooses among them by key. */
import { focusedIn } from "./fields.js";

export class Search {
  /**
   * @param {HTMLElement} holder
   * @param {import("./link.js").Link} link
   */
  constructor(holder, link) {
    this.link = link;
    this.field = /** @type {HTMLInputElement} */ (holder.querySelector("input"));
    this.list = /** @type {HTMLElement} */ (holder.querySelector(".os-matches"));
    this.html = "";
    this.field.addEventListener("input", () => {
      this.chosen()?.classList.remove("os-on");
      this.find();
    });
  }

  find() {
    this.link.tell("search", { text: this.field.value });
  }

  close() {
    if (this.html || focusedIn(this.field)) this.link.tell("search", { text: "" });
  }

  /** @param {string} html made and escaped by the kernel */
  show(html) {
    if (html === this.html) return;
    if (focusedIn(this.list)) this.field.focus({ preventScroll: true });
    this.html = html;
    this.list.innerHTML = html;
    this.list.scrollTop = 0;
  }

  /** @returns {HTMLElement | null} */
  chosen() {
    return this.list.querySelector(".os-on");
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    if (event.key === "Enter") {
      const chosen = this.chosen();
      if (chosen) chosen.click();
      else this.link.tell("search", { text: this.field.value, go: true });
    } else if (event.key === "ArrowDown" || event.key === "ArrowUp") {
      event.preventDefault();
      if (this.html) this.move(event.key === "ArrowDown" ? 1 : -1);
      else this.find();
    }
  }

  /** @param {number} by */
  move(by) {
    const rows = [...this.list.querySelectorAll("button")];
    const at = rows.findIndex((row) => row.matches(".os-on"));
    const next = at < 0 ? rows.at(by > 0 ? 0 : -1) : rows.at((at + by) % rows.length);
    if (!next) return;
    for (const row of rows) row.classList.toggle("os-on", row === next);
    this.list.scrollTop = next.offsetTop - (this.list.clientHeight - next.offsetHeight) / 2;
  }
}
