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

/**
 * Plotly cannot follow CSS variables, so a plot is drawn again when the theme changes.
 * @param {import("./link.js").Link} link
 * @param {() => void} redraw
 */
export function onThemeChange(link, redraw) {
  // JupyterLab hides the page for a frame after the change, and a hidden plot is not drawn.
  const theming = new MutationObserver(() => requestAnimationFrame(() => requestAnimationFrame(redraw)));
  theming.observe(document.body, { attributeFilter: ["data-jp-theme-name"] });
  link.cleanups.push(() => theming.disconnect());
}

export class Plot {
  /**
   * @param {HTMLElement} holder
   * @param {import("./link.js").Link} link
   * @param {(x: number) => void} pick called with the point of a timeline that was clicked
   */
  constructor(holder, link, pick) {
    this.pick = pick;
    this.holder = holder;
    this.link = link;
    this.drawn = "";
    this.listening = false;
  }

  /**
   * @param {{json: string, tab: string}} figure
   * @param {number | null} marked where a timeline gets a dotted line
   */
  async show(figure, marked) {
    shared.onnxscopePlotly ??= load(this.link).catch((error) => {
      shared.onnxscopePlotly = undefined; // so that the next plot asks again, perhaps of a new kernel
      if (!this.link.gone) throw error;
    });
    const Plotly = await shared.onnxscopePlotly;
    if (!Plotly) return;
    const style = getComputedStyle(this.holder);
    const timeline = figure.tab === "timeline";
    const drawn = [
      figure.json,
      timeline && marked,
      style.color,
      this.holder.clientWidth,
      this.holder.clientHeight,
    ].join();
    if (drawn === this.drawn || !this.holder.clientWidth) return;
    this.drawn = drawn;
    const { data, layout } = JSON.parse(figure.json);
    const line = { color: style.getPropertyValue("--os-blue"), width: 1, dash: "dot" };
    const mark = { type: "line", x0: marked, x1: marked, yref: "paper", y0: 0, y1: 1, line };
    Object.assign(layout, {
      width: this.holder.clientWidth,
      height: this.holder.clientHeight,
      font: { color: style.color, size: 11, family: style.fontFamily },
      uirevision: figure.json,
      meta: figure.tab,
      shapes: [...(layout.shapes ?? []), ...(timeline && marked !== null ? [mark] : [])],
    });
    const plot = await Plotly.react(this.holder, data, layout, { displayModeBar: false });
    if (this.listening) return;
    this.listening = true;
    plot.on("plotly_click", (/** @type {{points: {x: number}[]}} */ event) => {
      if (plot.layout.meta === "timeline") this.pick(event.points[0].x);
    });
    this.link.cleanups.push(() => Plotly.purge(this.holder));
  }
}
