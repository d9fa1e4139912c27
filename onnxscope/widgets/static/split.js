/** The split between the graph and the tabs, which the mouse and the arrow keys move. */

const LEAST = { width: 240, height: 90 }; // pixels that each side keeps
const STRIDE = 24; // pixels for one key

/** @type {Record<string, number>} how a key changes the size of the tabs */
const KEYS = {
  ArrowLeft: STRIDE,
  ArrowUp: STRIDE,
  ArrowRight: -STRIDE,
  ArrowDown: -STRIDE,
  Home: Infinity,
  End: -Infinity,
};

/**
 * @param {HTMLElement} handle
 * @param {(event: PointerEvent) => void} dragged
 */
export function onDrag(handle, dragged) {
  handle.addEventListener("pointerdown", (event) => {
    event.preventDefault();
    handle.setPointerCapture(event.pointerId);
  });
  handle.addEventListener("pointermove", (event) => {
    if (handle.hasPointerCapture(event.pointerId)) dragged(event);
  });
}

export class Split {
  /** @param {HTMLElement} handle It lies on the edge of the tabs. */
  constructor(handle) {
    this.handle = handle;
    this.side = /** @type {HTMLElement} */ (handle.closest(".os-side"));
    this.main = /** @type {HTMLElement} */ (handle.closest(".os-main"));
    onDrag(handle, (event) => {
      const { right, bottom } = this.main.getBoundingClientRect();
      this.resize(this.axis === "width" ? right - event.clientX : bottom - event.clientY);
    });
    handle.addEventListener("keydown", (event) => {
      if (!(event.key in KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      event.stopPropagation();
      this.resize(this.side.getBoundingClientRect()[this.axis] + KEYS[event.key]);
    });
    handle.addEventListener("dblclick", () => this.main.style.removeProperty(`--os-side-${this.axis}`));
    handle.addEventListener("focus", () => this.describe());
  }

  /** In a narrow debugger the tabs lie under the graph. */
  get axis() {
    return this.side.offsetWidth < this.main.offsetWidth ? "width" : "height";
  }

  /** @param {number} pixels It is kept as a share, so that it holds when the debugger is pinned or expanded. */
  resize(pixels) {
    const { axis } = this;
    const share = Math.min(Math.max(pixels / this.main.getBoundingClientRect()[axis], 0), 1);
    const size = `clamp(${LEAST[axis]}px, ${100 * share}%, 100% - ${LEAST[axis]}px)`;
    this.main.style.setProperty(`--os-side-${axis}`, size);
    this.describe();
  }

  describe() {
    const { axis, handle } = this;
    const share = this.side.getBoundingClientRect()[axis] / this.main.getBoundingClientRect()[axis];
    handle.ariaOrientation = axis === "width" ? "vertical" : "horizontal";
    handle.ariaValueNow = String(Math.round(100 * share));
  }
}
