/** Pan and zoom an SVG inside a stage. A CSS transform on the <svg> is three times as fast as one inside it. */

/** @typedef {{x: number, y: number, width: number, height: number}} Rect */

const LARGE = 4e6; // square pixels

export class Viewport {
  /**
   * @param {HTMLElement} stage
   * @param {() => void} moved
   * @param {number} gutter pixels at the right that controls cover
   */
  constructor(stage, moved = () => {}, gutter = 0) {
    this.gutter = gutter;
    this.stage = stage;
    this.moved = moved;
    this.x = 0;
    this.y = 0;
    this.scale = 1;
    /** Whether the last press was a drag, and so no click. */
    this.dragged = false;
    /** Whether the user has panned or zoomed since the last fit. */
    this.touched = false;
    /** The stage's size when `resized` was last called. */
    this.room = { across: 0, down: 0 };
    stage.addEventListener("pointerdown", (event) => this.drag(event));
    stage.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    stage.addEventListener("scroll", (event) => this.scrolled(event), { capture: true });
  }

  /**
   * Find in page scrolls the stage or the canvas, which have no scroll bars. Make a pan of it.
   * @param {Event} event
   */
  scrolled(event) {
    const part = /** @type {Element} */ (event.target);
    this.x -= part.scrollLeft;
    this.y -= part.scrollTop;
    part.scrollTo(0, 0);
    this.apply();
  }

  get svg() {
    return /** @type {SVGSVGElement | null} */ (this.stage.querySelector(".os-canvas > svg"));
  }

  get size() {
    return { width: this.svg?.width.baseVal.value || 1, height: this.svg?.height.baseVal.value || 1 };
  }

  get across() {
    return Math.max(0, this.stage.clientWidth - this.gutter);
  }

  /** Keep what was in the middle there. */
  resized() {
    if (this.room.across) this.x += (this.across - this.room.across) / 2;
    this.room = { across: this.across, down: this.stage.clientHeight };
    this.apply();
  }

  /** @param {Rect} box whose middle may have been in sight before the stage changed its size */
  saw(box) {
    const x = this.x + (box.x + box.width / 2) * this.scale;
    const y = this.y + (box.y + box.height / 2) * this.scale;
    return x >= 0 && x <= this.room.across && y >= 0 && y <= this.room.down;
  }

  apply() {
    const { svg, size } = this;
    if (svg) {
      svg.style.transform = `translate(${Math.round(this.x)}px, ${Math.round(this.y)}px) scale(${this.scale})`;
      // A layer of its own pans smoothly, but is drawn once and stretched, which blurs its text.
      svg.style.willChange = size.width * size.height > LARGE && this.scale <= 1 ? "transform" : "auto";
    }
    this.moved();
  }

  /** @param {PointerEvent} down */
  drag(down) {
    this.dragged = false;
    if (down.button !== 0 || /** @type {Element} */ (down.target).closest("button, canvas")) return;
    const [x, y] = [this.x - down.clientX, this.y - down.clientY];
    const ended = new AbortController();
    const options = { signal: ended.signal };
    /** @param {PointerEvent} event */
    const move = (event) => {
      this.dragged ||= Math.hypot(event.clientX - down.clientX, event.clientY - down.clientY) > 4;
      if (!this.dragged) return;
      [this.x, this.y, this.touched] = [x + event.clientX, y + event.clientY, true];
      this.apply();
    };
    window.addEventListener("pointermove", move, options);
    for (const type of ["pointerup", "pointercancel"])
      window.addEventListener(type, () => ended.abort(), options);
  }

  /**
   * The plain wheel is left to scroll the page. A pinch arrives as the wheel with Ctrl.
   * @param {WheelEvent} event
   */
  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const { left, top } = this.stage.getBoundingClientRect();
    this.zoom(
      Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 160),
      event.clientX - left,
      event.clientY - top,
    );
  }

  /** @param {number} factor */
  zoom(factor, x = this.across / 2, y = this.stage.clientHeight / 2) {
    const scale = Math.max(0.002, Math.min(3, this.scale * factor));
    this.x = x - ((x - this.x) * scale) / this.scale;
    this.y = y - ((y - this.y) * scale) / this.scale;
    [this.scale, this.touched] = [scale, true];
    this.apply();
  }

  /**
   * Show everything, unless that takes a scale below `smallest`. Then show the part around `focus`.
   * @param {Rect} [focus]
   */
  fit(smallest = 0, focus = undefined) {
    const { width, height } = this.size;
    const [across, down] = [this.across, this.stage.clientHeight];
    if (!across || !down) return;
    const whole = Math.min(across / width, down / height, 1.15);
    this.scale = whole >= smallest ? whole : Math.max(smallest, Math.min(1, across / width));
    /** @type {(room: number, length: number, centre: number) => number} */
    const place = (room, length, centre) =>
      length * this.scale <= room
        ? (room - length * this.scale) / 2
        : Math.max(room - length * this.scale, Math.min(0, room / 2 - centre * this.scale));
    this.x = place(across, width, focus ? focus.x + focus.width / 2 : width / 2);
    this.y = place(down, height, focus ? focus.y : 0);
    this.touched = false;
    this.apply();
  }

  /**
   * Bring a box and its label into sight: with the least pan if it is near, and to the middle if it is far.
   * @param {Rect} box
   */
  reveal(box) {
    /** @type {(offset: number, start: number, length: number, room: number) => number} */
    const slide = (offset, start, length, room) => {
      const [from, size] = [start * this.scale, length * this.scale];
      const least = Math.max(24 - from, Math.min(offset, room - 24 - from - size));
      return Math.abs(least - offset) > room / 2 && size < room ? (room - size) / 2 - from : least;
    };
    this.x = slide(this.x, box.x, box.width, this.across);
    this.y = slide(this.y, box.y, box.height + 26, this.stage.clientHeight);
    this.apply();
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  centre(x, y) {
    this.x = this.across / 2 - x * this.scale;
    this.y = this.stage.clientHeight / 2 - y * this.scale;
    this.touched = true;
    this.apply();
  }
}
