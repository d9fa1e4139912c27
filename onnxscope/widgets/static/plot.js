/** Draw the kernel's Plotly figures. The library comes from the kernel too, once for the page and only if needed. */

const shared = /** @type {{onnxscopePlotly?: Promise<any>}} */ (globalThis);

/** @param {import("./link.js").Link} link */
async function load(link) {
  const parts = [
    "const module = {exports: {}}, exports = module.exports;",
    await link.ask("plotly"),
    "\nexport default module.exports;",
  ];
  const url = URL.createObjectURL(new Blob(parts, { type: "text/javascript" }));
  const library = await import(url);
  URL.revokeObjectURL(url);
  return library.default;
}

export class Plot {
  /**
   * @param {HTMLElement} holder
   * @param {import("./link.js").Link} link
   */
  constructor(holder, link) {
    this.holder = holder;
    this.link = link;
    this.drawn = "";
    this.listening = false;
  }

  /**
   * @param {{json: string, tab: string}} figure
   * @param {number} position of the cursor, which the timeline marks; it counts steps from 1
   */
  async show(figure, position) {
    shared.onnxscopePlotly ??= load(this.link);
    const Plotly = await shared.onnxscopePlotly;
    const style = getComputedStyle(this.holder);
    const timeline = figure.tab === "timeline";
    const drawn = [
      figure.json,
      timeline && position,
      style.color,
      this.holder.clientWidth,
      this.holder.clientHeight,
    ].join();
    if (drawn === this.drawn || !this.holder.clientWidth) return;
    this.drawn = drawn;
    const { data, layout } = JSON.parse(figure.json);
    const line = { color: style.getPropertyValue("--os-blue"), width: 1, dash: "dot" };
    Object.assign(layout, {
      width: this.holder.clientWidth,
      height: this.holder.clientHeight,
      font: { color: style.color, size: 11, family: style.fontFamily },
      uirevision: figure.json,
      meta: figure.tab,
      shapes: timeline
        ? [{ type: "line", x0: position + 1, x1: position + 1, yref: "paper", y0: 0, y1: 1, line }]
        : [],
    });
    const plot = await Plotly.react(this.holder, data, layout, { displayModeBar: false });
    if (this.listening) return;
    this.listening = true;
    plot.on("plotly_click", (/** @type {{points: {x: number}[]}} */ event) => {
      if (plot.layout.meta === "timeline") this.link.tell("goto", { step: event.points[0].x - 1 });
    });
    this.link.cleanups.push(() => Plotly.purge(this.holder));
  }
}
