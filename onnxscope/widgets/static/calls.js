/** The table and the timeline of `onnxscope.watch()`. The kernel makes their markup, and this sends back each click. */
import { dropDraft, Fields } from "./fields.js";
import { Link } from "./link.js";
import { focusNotebook, passToNotebook } from "./notebook.js";
import { coverWithBox } from "./places.js";
import { onThemeChange, Plot } from "./plot.js";

const PATIENCE = 700; // milliseconds until a silent kernel is mentioned
const DRAWING = 700; // milliseconds that a new debugger gets to take its height

class Page {
  /** @param {Link} link */
  constructor(link) {
    const root = Object.assign(document.createElement("div"), { className: "os-root os-app os-calls" });
    root.setAttribute("data-lm-suppress-shortcuts", "true");
    root.tabIndex = -1; // or a click on a row would leave the keys to the cell
    this.link = link;
    this.root = root;
    root.innerHTML = link.model.get("frame");
    /** @type {Map<Element, string>} */
    this.written = new Map();
    /** Whether this page has asked for a debugger, and should bring it into sight. */
    this.follows = false;
    this.plot = new Plot(this.part(".os-timeline"), link, (index) => this.tell("open", { index }));
    root.addEventListener("click", (event) => this.click(/** @type {Element} */ (event.target)));
    this.fields = new Fields(root, (control) => this.send(control));
    root.addEventListener("keydown", (event) => this.key(event));
    link.on("msg:custom", (message) => message.heard && this.stopWaiting());
    this.watchSurroundings();
  }

  watchSurroundings() {
    // Plotly follows neither its holder's width nor the theme.
    const resizing = new ResizeObserver(() => this.update());
    resizing.observe(this.part(".os-timeline"));
    this.link.cleanups.push(() => resizing.disconnect());
    onThemeChange(this.link, () => this.update());
  }

  /** @param {string} selector */
  part(selector) {
    return /** @type {HTMLElement} */ (this.root.querySelector(selector));
  }

  update() {
    const { model, gone } = this.link;
    for (const part of this.root.querySelectorAll("[data-part]"))
      this.write(part, model.get(part.getAttribute("data-part") ?? ""));
    this.root.classList.toggle("os-gone", gone);
    this.part(".os-lost").hidden = !gone;
    if (gone) this.stopWaiting();
    const json = model.get("figure");
    this.part(".os-timeline").hidden = !json;
    if (json && !gone) this.plot.show({ json, tab: "timeline" }, model.get("chosen"));
    if (this.follows) this.follow();
  }

  /**
   * Replace a part's content if it has changed, and keep the focus on the same control.
   * @param {Element} part
   * @param {string} html made and escaped by the kernel
   */
  write(part, html) {
    if (this.written.get(part) === html) return;
    this.written.set(part, html);
    this.fields.write(part, html);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    if (this.fields.submit(event) || passToNotebook(this.root, event) || event.key !== "Escape") return;
    const field = /** @type {Element} */ (event.target);
    dropDraft(field);
    if (field.matches("input, select")) this.root.focus({ preventScroll: true });
    else focusNotebook(this.root);
  }

  /** The debugger lies below the table, so the status and the debugger's first lines are scrolled to. */
  follow() {
    const foot = this.part(".os-foot");
    if (!foot.querySelector("[role=status] > *")) return;
    const isOpening = Boolean(foot.querySelector("progress"));
    setTimeout(() => foot.scrollIntoView({ block: "nearest" }), isOpening ? 0 : DRAWING);
    this.follows = isOpening;
  }

  /** @param {Element} target */
  click(target) {
    const isSelecting = !target.closest("button") && !getSelection()?.isCollapsed;
    if (!isSelecting && !target.closest("input, select")) this.send(target);
  }

  /**
   * Send the command that the kernel wrote on a row, a button or a field, with the field's value.
   * @param {Element} target
   */
  send(target) {
    const written = target.closest("[data-do]")?.getAttribute("data-do");
    if (!written) return;
    const { do: name, ...values } = JSON.parse(written);
    if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) values.text = target.value;
    this.tell(name, values);
  }

  /**
   * @param {string} name
   * @param {object} values
   */
  tell(name, values) {
    if (this.link.gone) return;
    this.follows = name === "open";
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.part(".os-waiting").removeAttribute("hidden"), PATIENCE);
    this.link.tell(name, values);
  }

  stopWaiting() {
    clearTimeout(this.timer);
    this.part(".os-waiting").hidden = true;
  }
}

/**
 * anywidget calls this once for each widget. The link outlives each view, because the first view is
 * replaced as soon as it is drawn, and the answer with Plotly's script would be lost with it.
 */
export default function widget() {
  /** @type {Link} */
  let link;
  /** @type {Set<Page>} */
  const pages = new Set();
  return {
    /** @param {{model: import("./link.js").Model}} context */
    initialize(context) {
      link = new Link(context.model);
      link.lost = () => {
        for (const page of pages) page.update();
      };
      link.on("change", link.lost);
      const uncover = coverWithBox(context);
      return () => {
        uncover();
        link.close();
      };
    },
    /** @param {{el: HTMLElement}} context */
    render({ el }) {
      const page = new Page(link);
      pages.add(page);
      el.append(page.root);
      page.update();
      return () => pages.delete(page);
    },
  };
}
