/** Hide the far parts of a large graph. The browser repaints all that is displayed, on stage or not. */

const FEWEST = 400; // boxes from which that pays
const HEIGHT = 1200;

export class Bands {
  /**
   * Sort a graph's boxes and edges into groups by the heights that they span.
   * @param {Element | null} graph
   * @param {Map<string, import("../../render/static/viewport.js").Rect>} rects
   */
  constructor(graph, rects) {
    /** @type {Map<string, {first: number, last: number, group: SVGElement}>} */
    this.bands = new Map();
    if (!graph || rects.size < FEWEST) return;
    for (const part of [...graph.children]) {
      const box = rects.get(part.getAttribute("data-box") ?? "");
      const ends = /^M\S+ (\d+).*?(\d+)m/.exec(part.getAttribute("d") ?? "")?.slice(1) ?? [];
      const [first, last] = (box ? [box.y, box.y + box.height] : ends).map((y) => Math.floor(+y / HEIGHT));
      const key = `${part.tagName} ${first} ${last}`;
      const band = this.bands.get(key) ?? {
        first,
        last,
        group: graph.appendChild(document.createElementNS("http://www.w3.org/2000/svg", "g")),
      };
      this.bands.set(key, band);
      band.group.append(part);
    }
  }

  /**
   * @param {number} top
   * @param {number} bottom of the stage, in the graph's own units
   */
  show(top, bottom) {
    const [from, to] = [Math.floor((top - 100) / HEIGHT), Math.floor((bottom + 100) / HEIGHT)];
    for (const { first, last, group } of this.bands.values()) {
      group.classList.toggle("os-far", last < from || first > to);
    }
  }
}
