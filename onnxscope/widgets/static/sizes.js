/** The sliders of the Sizes tab, and the predicted shapes that they lay over the graph. */
import { focusedIn } from "./fields.js";

/**
 * @typedef {{html?: string, point?: Record<string, number>, strips?: Record<string, string>, closeUps?: Record<string, string>, moved?: boolean}} Controls
 * @typedef {{labels?: string[], boxes?: Record<string, number>, lit?: string[], bar?: string, lights?: number}} Forecast
 */

const NEAR = 100; // beyond the stage, in the graph's own units

/** @type {WeakMap<Element, string>} */
const written = new WeakMap();

/**
 * @param {Element} part
 * @param {string} markup made and escaped by the kernel
 */
function write(part, markup) {
  if (written.get(part) !== markup) part.innerHTML = markup;
  written.set(part, markup);
}

export class Sliders {
  /**
   * @param {HTMLElement} body the tab's, which holds the sliders and the map
   * @param {import("./link.js").Link} link
   */
  constructor(body, link) {
    this.holder = /** @type {HTMLElement} */ (body.querySelector(".os-sliders"));
    this.link = link;
    this.holder.addEventListener("input", (event) =>
      this.move(/** @type {HTMLInputElement} */ (event.target)),
    );
    let before = "";
    this.holder.addEventListener("focusin", (event) => {
      before = /** @type {HTMLInputElement} */ (event.target).value;
    });
    this.holder.addEventListener("keydown", (event) => {
      const field = /** @type {HTMLInputElement} */ (event.target);
      if (field.type !== "number") return;
      if (event.key === "Enter") before = field.value;
      if (event.key !== "Escape" || field.value === before) return;
      field.value = before; // What was typed is shown at once, so Escape must take it back.
      this.move(field);
    });
    // An arrow key on a slider moves it, and not the cursor.
    this.holder.addEventListener("keydown", (event) => {
      if (/^(Arrow|Page|Home|End)/.test(event.key)) event.stopPropagation();
    });
    body.addEventListener("click", (event) => this.pick(event));
  }

  /** @param {HTMLInputElement} input */
  move(input) {
    const row = input.closest("[data-dimension]");
    if (!row || input.value === "") return;
    for (const twin of row.querySelectorAll("input")) if (twin !== input) twin.value = input.value;
    this.link.tell("slide", { sizes: { [row.getAttribute("data-dimension") ?? ""]: input.value } });
  }

  /** @param {MouseEvent} event */
  pick(event) {
    const map = /** @type {Element} */ (event.target).closest("[data-map]");
    if (!map) return;
    // A slider that has the focus would keep its value.
    if (focusedIn(this.holder))
      /** @type {HTMLElement} */ (this.holder.closest("[data-onnxscope]")).focus({ preventScroll: true });
    const { left, bottom, width, height } = map.getBoundingClientRect();
    const shares = [(event.clientX - left) / width, (bottom - event.clientY) / height];
    /** @type {[string, number, number, number][]} */
    const axes = JSON.parse(map.getAttribute("data-map") ?? "").axes;
    const sizes = axes.map(([name, start, step, count], at) => {
      const cell = Math.max(0, Math.min(count - 1, Math.floor(shares[at] * count)));
      return [name, start + step * cell];
    });
    this.link.tell("slide", { sizes: Object.fromEntries(sizes) });
  }

  /** @param {Controls} controls */
  show({ html = "", point = {}, strips = {}, closeUps = {}, moved = false }) {
    write(this.holder, html);
    this.holder.hidden = !html;
    for (const row of this.holder.children) {
      const name = row.getAttribute("data-dimension") ?? "";
      write(/** @type {Element} */ (row.querySelector(".os-strip")), strips[name]);
      write(/** @type {Element} */ (row.querySelector(".os-close-up")), closeUps[name] ?? "");
      // The kernel's answer may be about a size that the user's hand has left.
      if (row.querySelector(moved ? "input:focus" : "[type=number]:focus, input:focus:active")) continue;
      for (const input of row.querySelectorAll("input")) input.value = String(point[name]);
    }
  }
}

export class Predictions {
  /**
   * @param {HTMLElement} stage
   * @param {import("./graph.js").Graph} graph
   */
  constructor(stage, graph) {
    this.stage = stage;
    this.graph = graph;
    /** @type {Forecast} */
    this.forecast = {};
    this.elements = graph.elements;
    /** @type {WeakMap<Element, Element>} the group in each box that holds its prediction */
    this.slots = new WeakMap();
    graph.onMove = () => this.fill();
  }

  /** @param {Forecast} forecast */
  show(forecast) {
    const [before, { graph, stage }] = [this.forecast, this];
    if (forecast === before && graph.elements === this.elements) return;
    [this.forecast, this.elements] = [forecast, graph.elements];
    const { lit = [], bar = "" } = forecast;
    stage.classList.toggle("os-predicting", Boolean(bar));
    write(/** @type {Element} */ (stage.querySelector(".os-predicted")), bar);
    if (!bar) for (const slot of stage.querySelectorAll(".os-live")) write(slot, "");
    this.fill();
    const first = graph.rects.get(lit[0]);
    if (!first || forecast.lights === before.lights) return;
    if (graph.viewport.scale < graph.smallest) graph.viewport.fit(graph.smallest, first);
    // The bar covers the stage's top, and the operands above the node explain it.
    graph.viewport.reveal({ ...first, y: first.y - 70, height: first.height + 70 });
    graph.sought = lit[0];
  }

  /** Only the boxes at the stage's height are written, which in a large graph is many times faster. */
  fill() {
    const { labels = [], boxes } = this.forecast;
    if (!boxes) return;
    const { y, scale, stage } = this.graph.viewport;
    const [top, bottom] = [-y / scale - NEAR, (stage.clientHeight - y) / scale + NEAR];
    for (const [id, rect] of this.graph.rects) {
      const box = rect.y < bottom && rect.y + rect.height > top && this.graph.elements.get(id);
      if (box) write(this.slotOf(box), labels[boxes[id]] ?? "");
    }
  }

  /** @param {Element} box */
  slotOf(box) {
    const slot = this.slots.get(box) ?? box.appendChild(document.createElementNS(box.namespaceURI, "g"));
    if (!this.slots.has(box)) slot.setAttribute("class", "os-live");
    this.slots.set(box, slot);
    return slot;
  }
}
