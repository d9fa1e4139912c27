/** The graph: put the kernel's SVG on the stage, apply the cursor to it, and draw the minimap. */
import { Viewport } from "../../render/static/viewport.js";
import { Bands } from "./bands.js";

/**
 * @typedef {import("../../render/static/viewport.js").Rect} Rect
 * @typedef {{svg: string, view: string, layout: string, anchor: ?string, focus: ?string,
 *   boxes: [string, number, number, number, number][]}} Scene
 * @typedef {{horizon: number, box: ?string, drawn: boolean, selected: ?string, scrollRequests: number, moves: number,
 *   breaks: string[], lit: boolean, marker: string}} Cursor
 * @typedef {Record<string, {label: string, badges: string, role: string, guilty: boolean}>} Labels
 */

const MARGIN = 16;
const LEGIBLE = 0.92;
const SMALLEST_CAUSE = 0.68; // Seeing the whole way of a fault is worth smaller text.
const GUTTER = 62; // kept free for the minimap and the buttons

export class Graph {
  /**
   * @param {HTMLElement} stage
   * @param {import("./link.js").Link} link
   */
  constructor(stage, link) {
    this.canvas = /** @type {HTMLElement} */ (stage.querySelector(".os-canvas"));
    this.minimap = /** @type {HTMLCanvasElement} */ (stage.querySelector(".os-minimap"));
    this.outline = document.createElement("canvas");
    this.viewport = new Viewport(stage, () => this.moved(), GUTTER);
    this.bands = new Bands(null, new Map());
    this.following = true;
    /** The box that a step, a search or a prediction has last brought into sight. */
    this.sought = "";
    /** Called when another part of the graph has come into sight. */
    this.onMove = () => {};
    /** @type {Scene | null} */
    this.scene = null;
    /** @type {Cursor | null} */
    this.cursor = null;
    /** @type {Map<string, Rect>} */
    this.rects = new Map();
    /** @type {Map<string, SVGElement>} */
    this.elements = new Map();
    /** @type {(() => void)[]} */
    this.unmark = [];
    /** @type {Map<string, [Element, string][]>} each box's edges, with the class that lights them */
    this.edges = new Map();
    /** @type {Labels | null} */
    this.labels = null;
    this.canvas.addEventListener("click", (event) => {
      const target = /** @type {Element} */ (event.target);
      const box = target.closest("[data-box]")?.getAttribute("data-box");
      const command = target.closest(".os-node > .os-break")
        ? "break"
        : target.closest(".os-toggle")
          ? "toggle"
          : "select";
      if (box && !this.viewport.dragged) link.tell(command, { box });
    });
    for (const type of ["pointerdown", "pointermove"]) {
      this.minimap.addEventListener(type, (event) => this.jump(/** @type {PointerEvent} */ (event)));
    }
  }

  /**
   * @param {Scene} scene
   * @param {Cursor} cursor
   * @param {Labels} labels those of the iteration that the cursor is in
   */
  update(scene, cursor, labels) {
    const [before, previous] = [this.scene, this.cursor];
    [this.scene, this.cursor] = [scene, cursor];
    for (const undo of this.unmark.splice(0)) undo();
    if (scene !== before) this.draw(scene, before, cursor);
    if (scene !== before || labels !== this.labels) this.relabel(labels);
    this.labels = labels;
    this.mark(cursor);
    const scrolls = previous && cursor.scrollRequests !== previous.scrollRequests;
    const stepped = previous && this.following && cursor.moves !== previous.moves;
    const sought = (scrolls ? cursor.selected : stepped ? cursor.box : null) ?? "";
    const wanted = this.rects.get(sought);
    if (wanted) this.sought = sought;
    if (wanted && scrolls && this.viewport.scale < this.smallest) this.viewport.fit(this.smallest, wanted);
    if (wanted) this.viewport.reveal(wanted);
    const marker = stepped && !wanted && this.canvas.querySelector(".os-marker");
    if (marker) this.viewport.reveal(this.middleOf(marker));
  }

  get smallest() {
    return this.scene?.view === "cause" ? SMALLEST_CAUSE : LEGIBLE;
  }

  /** @param {Element} part of the graph, whose middle is returned in the graph's own units */
  middleOf(part) {
    const { x, y, width } = part.getBoundingClientRect();
    const origin = this.viewport.svg?.getBoundingClientRect() ?? { x: 0, y: 0 };
    const { scale } = this.viewport;
    return { x: (x + width / 2 - origin.x) / scale, y: (y - origin.y) / scale, width: 0, height: 0 };
  }

  /** @param {Labels} labels */
  relabel(labels) {
    for (const [id, { label, badges, role, guilty }] of Object.entries(labels)) {
      const box = this.elements.get(id);
      for (const part of box?.children ?? []) {
        if (part.classList.contains("os-slot")) part.innerHTML = label;
        if (part.classList.contains("os-badges") && (badges || part.firstChild)) part.innerHTML = badges;
      }
      if (role) box?.setAttribute("data-role", role);
      else box?.removeAttribute("data-role");
      for (const [edge, name] of this.edges.get(id) ?? []) {
        const source = name === "os-incoming" && labels[edge.getAttribute("data-from") ?? ""];
        if (source) edge.classList.toggle("os-guilty", guilty && source.guilty);
      }
    }
  }

  indexEdges() {
    this.edges = new Map(Array.from(this.elements.keys(), (id) => [id, []]));
    for (const edge of this.canvas.querySelectorAll(".os-edge")) {
      this.edges.get(edge.getAttribute("data-to") ?? "")?.push([edge, "os-incoming"]);
      this.edges.get(edge.getAttribute("data-from") ?? "")?.push([edge, "os-outgoing"]);
    }
  }

  /**
   * Lay a halo under a box's edges, which leaves the red of a guilty edge to be seen.
   * @param {string} id
   */
  lightEdges(id) {
    for (const [edge, name] of this.edges.get(id) ?? []) {
      const halo = /** @type {Element} */ (edge.cloneNode());
      halo.setAttribute("class", `os-halo ${name}`);
      edge.before(halo);
      edge.classList.add(name);
      this.unmark.push(() => {
        halo.remove();
        edge.classList.remove(name);
      });
    }
  }

  /** @param {string} marker made and escaped by the kernel */
  placeMarker(marker) {
    const graph = this.canvas.querySelector(".os-graph > g");
    graph?.insertAdjacentHTML("beforeend", marker);
    const placed = graph?.lastElementChild;
    this.unmark.push(() => placed?.remove());
  }

  /**
   * @param {Scene} scene
   * @param {Scene | null} before
   * @param {Cursor} cursor
   */
  draw(scene, before, cursor) {
    const old = this.rects;
    this.canvas.innerHTML = scene.svg;
    this.rects = new Map(
      scene.boxes.map(([id, x, y, width, height]) => [id, { x: x + MARGIN, y: y + MARGIN, width, height }]),
    );
    this.elements = new Map(
      Array.from(this.canvas.querySelectorAll("g[data-box]"), (box) => [
        box.getAttribute("data-box") ?? "",
        /** @type {SVGElement} */ (box),
      ]),
    );
    this.indexEdges();
    this.bands = new Bands(this.canvas.querySelector(".os-graph > g"), this.rects);
    this.bands.show(0, 0); // before anything makes the browser lay all of it out
    this.drawOutline();
    const anchor = old.get(scene.anchor ?? "");
    if (scene.layout === before?.layout) {
      this.viewport.apply();
    } else if (anchor && scene.view === before?.view) {
      // Something was unfolded: what takes its place stays under the pointer.
      const fresh = [
        scene.anchor ?? "",
        ...[...this.rects.keys()].filter((id) => !old.has(id)),
        cursor.box ?? "",
      ];
      const heir = fresh.map((id) => this.rects.get(id)).find(Boolean) ?? anchor;
      this.viewport.x += (anchor.x + anchor.width / 2 - heir.x - heir.width / 2) * this.viewport.scale;
      this.viewport.y += (anchor.y - heir.y) * this.viewport.scale;
      this.viewport.touched = true;
      this.viewport.apply();
    } else {
      this.sought = "";
      this.open();
    }
  }

  /** What the user was looking at stays in sight when the stage gets another size. */
  resized() {
    const { viewport } = this;
    const sought = this.rects.get(this.sought);
    const kept = sought && viewport.saw(sought) ? sought : undefined;
    viewport.resized();
    if (!viewport.touched) this.open(kept);
    if (kept) viewport.reveal(kept);
  }

  /** Show the whole graph if it stays legible, and otherwise the part that matters. */
  open(focus = this.rects.get(this.scene?.focus ?? "")) {
    this.viewport.fit(this.smallest, focus);
  }

  /** @param {Cursor} cursor */
  mark(cursor) {
    for (const timed of this.canvas.querySelectorAll("[data-at]")) {
      const ahead = Number(timed.getAttribute("data-at")) > cursor.horizon;
      const preview = ahead && Number(timed.getAttribute("data-preview") ?? Infinity) <= cursor.horizon;
      timed.classList.toggle("os-preview", preview);
      timed.classList.toggle("os-later", ahead && !preview);
    }
    if (cursor.lit) this.lightEdges(cursor.selected ?? "");
    if (cursor.marker) this.placeMarker(cursor.marker);
    const classes = [
      [cursor.lit ? cursor.selected : null, "os-selected"],
      [cursor.drawn ? null : cursor.box, "os-holds"],
      ...cursor.breaks.map((id) => [id, "os-breaks"]),
    ];
    for (const [id, name] of classes) {
      const list = this.elements.get(id ?? "")?.classList;
      list?.add(String(name));
      this.unmark.push(() => list?.remove(String(name)));
    }
    const current = cursor.drawn && this.elements.get(cursor.box ?? "");
    if (!current) return;
    const roles = current.getAttribute("data-role");
    current.setAttribute("data-role", roles ? `${roles} current` : "current");
    this.unmark.push(() =>
      roles ? current.setAttribute("data-role", roles) : current.removeAttribute("data-role"),
    );
  }

  /** The minimap is stretched to its frame, so that a graph of thousands of rows still fits. */
  drawOutline() {
    const { width, height } = this.viewport.size;
    const [across, down] = [44, Math.round(Math.max(44, Math.min(200, (44 * height) / width)))];
    for (const canvas of [this.minimap, this.outline]) Object.assign(canvas, { width: across, height: down });
    const context = /** @type {CanvasRenderingContext2D} */ (this.outline.getContext("2d"));
    const loud = [
      ...this.canvas.querySelectorAll(":is([data-role~=origin], [data-role~=failure]):not(.os-open)"),
    ].map((box) => box.getAttribute("data-box") ?? "");
    for (const [ids, colour, least] of /** @type {const} */ ([
      [[...this.rects.keys()], "#8892a066", 1],
      [loud, "#e5484d", 3],
    ])) {
      context.fillStyle = colour;
      for (const box of ids.map((id) => /** @type {Rect} */ (this.rects.get(id)))) {
        context.fillRect(
          (box.x * across) / width,
          (box.y * down) / height,
          Math.max(least, (box.width * across) / width),
          Math.max(least, (box.height * down) / height),
        );
      }
    }
  }

  moved() {
    const { y, scale, stage } = this.viewport;
    this.bands.show(-y / scale, (stage.clientHeight - y) / scale);
    this.drawMinimap();
    this.onMove();
  }

  drawMinimap() {
    const { x, y, scale, stage, size } = this.viewport;
    this.minimap.hidden =
      x > -MARGIN &&
      y > -MARGIN &&
      x + size.width * scale < this.viewport.across + MARGIN &&
      y + size.height * scale < stage.clientHeight + MARGIN;
    const context = /** @type {CanvasRenderingContext2D} */ (this.minimap.getContext("2d"));
    const [across, down] = [
      this.minimap.width / size.width / scale,
      this.minimap.height / size.height / scale,
    ];
    context.clearRect(0, 0, this.minimap.width, this.minimap.height);
    context.drawImage(this.outline, 0, 0);
    context.fillStyle = "#4c8dd655";
    context.fillRect(
      -x * across,
      -y * down,
      this.viewport.across * across,
      Math.max(3, stage.clientHeight * down),
    );
  }

  /** @param {PointerEvent} event */
  jump(event) {
    if (
      event.buttons !== 1 ||
      (event.type === "pointermove" && !this.minimap.hasPointerCapture(event.pointerId))
    )
      return;
    this.minimap.setPointerCapture(event.pointerId);
    const { width, height } = this.viewport.size;
    this.viewport.centre(
      (event.offsetX / this.minimap.clientWidth) * width,
      (event.offsetY / this.minimap.clientHeight) * height,
    );
  }
}
