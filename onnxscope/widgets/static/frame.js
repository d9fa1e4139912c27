/** The debugger's size and place: in its cell, pinned beside the notebook, or filling the window. */

import { focusedIn } from "./fields.js";
import { onDrag, Split } from "./split.js";

/** @typedef {"" | "pin" | "fill"} Mode */

const LEAST = 220; // pixels that dragging leaves to the graph, and to the notebook
const AWAY = "The debugger is pinned beside the notebook. Click to bring it back here.";

/** The frame that is pinned in each notebook, which has room for one. */
const PINNED = Symbol.for("onnxscope.pinned");

/**
 * Move an element, and keep its focus. Where the browser can, keep its frames and scroll positions too.
 * @param {HTMLElement} element
 * @param {any} parent
 */
function move(element, parent) {
  const focused = focusedIn(element);
  if (parent.moveBefore && parent.isConnected && element.isConnected) parent.moveBefore(element, null);
  else parent.append(element);
  if (focused instanceof HTMLElement) focused.focus({ preventScroll: true });
}

export class Frame {
  /** @param {HTMLElement} root */
  constructor(root) {
    this.root = root;
    /** Where the debugger belongs in its cell. */
    this.holder = /** @type {HTMLElement} */ (document.createElement("div"));
    /** @type {Mode} */
    this.mode = "";
    /** @type {Mode} */
    this.beforeFill = "";
    /** @type {any} the notebook that it is pinned in */
    this.panel = null;
    this.away = Object.assign(document.createElement("button"), {
      className: "os-root os-app os-away",
      textContent: AWAY,
      onclick: () => this.toggle("pin"),
    });
    /** @type {Element | null} what the user last focused in it */
    this.focused = null;
    root.addEventListener("focusin", () => {
      this.focused = focusedIn(root);
    });
    onDrag(/** @type {HTMLElement} */ (root.querySelector(".os-grip")), (event) => this.resize(event));
    this.split = new Split(/** @type {HTMLElement} */ (root.querySelector(".os-split")));
  }

  /**
   * Give it a place in a cell. If that cell's last debugger was pinned, this one is too.
   * @param {HTMLElement} holder
   */
  settle(holder) {
    this.holder = holder;
    const canPin = Boolean(holder.closest(".jp-NotebookPanel"));
    this.root.querySelector("[data-command=pin]")?.toggleAttribute("hidden", !canPin);
    this.arrange(this.mode || (holder.closest("[data-onnxscope-pinned]") ? "pin" : ""));
    if (this.focused instanceof HTMLElement && document.activeElement === document.body)
      this.focused.focus({ preventScroll: true });
  }

  /** @param {"pin" | "fill"} mode */
  toggle(mode) {
    if (mode === "pin" && !this.holder.closest(".jp-NotebookPanel")) return;
    const otherwise = mode === "fill" ? this.beforeFill : "";
    if (this.mode !== "fill") this.beforeFill = this.mode;
    this.arrange(this.mode === mode ? otherwise : mode);
    this.holder.closest(".jp-OutputArea")?.toggleAttribute("data-onnxscope-pinned", this.mode === "pin");
  }

  /** @param {Mode} mode */
  arrange(mode) {
    const { root, holder } = this;
    if (this.panel?.[PINNED] === this) this.panel[PINNED] = null;
    this.panel = mode === "pin" ? holder.closest(".jp-NotebookPanel") : null;
    this.mode = mode === "pin" && !this.panel ? "" : mode;
    this.panel?.[PINNED]?.makeRoom(holder);
    // While it fills the window, the notebook behind it must not scroll.
    holder.style.minHeight = this.mode === "fill" ? `${holder.offsetHeight}px` : "";
    if (this.mode) root.dataset.mode = this.mode;
    else delete root.dataset.mode;
    // Styles that were put into a shadow root, as in marimo, reach nothing outside it. So the debugger stays there,
    // and the browser's top layer lifts it above the page.
    const lifted = this.mode === "fill" && holder.getRootNode() instanceof ShadowRoot;
    const parent = this.mode === "fill" && !lifted ? document.body : (this.panel ?? holder);
    if (root.parentElement !== parent) move(root, parent);
    root.popover = lifted ? "manual" : null;
    if (lifted) root.showPopover();
    if (this.panel) {
      this.panel[PINNED] = this;
      this.panel.style.setProperty("--os-pin-top", `${this.panel.querySelector(".jp-Notebook").offsetTop}px`);
      holder.append(this.away);
    } else {
      this.away.remove();
    }
    for (const name of ["pin", "fill"])
      root.querySelector(`[data-command=${name}]`)?.setAttribute("aria-pressed", String(name === this.mode));
  }

  /**
   * Go back to the cell, because another debugger is pinned.
   * @param {HTMLElement} other that debugger's holder
   */
  makeRoom(other) {
    const area = this.holder.closest(".jp-OutputArea");
    if (!area?.contains(other)) area?.removeAttribute("data-onnxscope-pinned");
    this.arrange("");
  }

  /** @param {PointerEvent} event */
  resize(event) {
    if (this.panel) {
      const { right, width } = this.panel.getBoundingClientRect();
      const wanted = Math.min(Math.max(right - event.clientX, 2 * LEAST), width - LEAST);
      this.panel.style.setProperty("--os-pin-width", `${(100 * wanted) / width}%`);
    } else {
      const main = /** @type {HTMLElement} */ (this.root.querySelector(".os-main"));
      main.style.height = `${Math.max(LEAST, event.clientY - main.getBoundingClientRect().top - 4)}px`;
    }
  }
}
