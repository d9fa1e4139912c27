/**
 * Where a debugger is shown. Any notebook can show it as a widget's view. JupyterLab and Notebook 7 can also show it
 * over the still picture in its output, so that the output is saved without a reference to the widget.
 */
import { Link } from "./link.js";

/** @typedef {{root: HTMLElement, frame: import("./frame.js").Frame, update: () => void}} Page */

const PLACE = "onnxscope-place";
const OUTPUT = ".jp-OutputArea-child";

if (!customElements.get(PLACE)) {
  customElements.define(
    PLACE,
    class extends HTMLElement {
      connectedCallback() {
        this.dispatchEvent(new Event(PLACE, { bubbles: true }));
      }
    },
  );
}

/**
 * Show a widget in the place of a still picture. It lies beside that picture's renderer, because the renderer
 * is emptied for each new picture, and a debugger would lose its focus and its Netron.
 * @param {Element} place
 * @param {(holder: HTMLElement) => unknown} show
 */
function cover(place, show) {
  const renderer = place.closest(`${OUTPUT} > .jp-OutputArea-output`);
  if (!(renderer instanceof HTMLElement)) return;
  place.replaceChildren();
  if (renderer.style.display === "none") return;
  renderer.style.display = "none";
  const holder = Object.assign(document.createElement("div"), { className: "jp-OutputArea-output" });
  renderer.after(holder);
  show(holder);
}

/**
 * Cover each still picture that has the widget's key, now and later, and tell the kernel that this can be done.
 * @param {Link} link
 * @param {(holder: HTMLElement) => unknown} show
 */
function coverPlaces(link, show) {
  // After the browser's page is loaded again, the outputs may be there before the widget, or come after it.
  const coverAll = () => {
    if (link.gone) return;
    for (const place of document.querySelectorAll(`${PLACE}[data-key="${link.model.get("key")}"]`))
      cover(place, show);
  };
  document.addEventListener(PLACE, coverAll);
  link.cleanups.push(() => document.removeEventListener(PLACE, coverAll));
  // Only JupyterLab's manager has a document. The kernel sets the key when it is ready for this message.
  const begin = () => {
    if (link.model.get("key") && link.model.widget_manager?.context) link.tell("drop_references");
    coverAll();
  };
  link.on("change:key", begin);
  begin();
}

/**
 * Show a whole box of widgets over the note that its output holds. The key is the id of the box's model.
 * @param {{model: import("./link.js").Model}} context
 */
export function coverWithBox({ model }) {
  const link = new Link(model);
  coverPlaces(link, async (holder) => {
    const manager = model.widget_manager;
    const view = await manager.create_view(await manager.get_model(model.get("key")));
    holder.append(view.el);
  });
  return () => link.close();
}

export class Places {
  /**
   * @param {Link} link
   * @param {() => Page} makePage
   */
  constructor(link, makePage) {
    this.link = link;
    this.makePage = makePage;
    /** @type {Page[]} */
    this.pages = [];
    /** @type {WeakMap<Page, Element>} the output area that each page was put in */
    this.areas = new WeakMap();
    link.lost = () => {
      for (const page of this.pages) page.update();
    };
    coverPlaces(link, (holder) => this.show(holder));
  }

  /**
   * Show the debugger as a widget's view, and return what ends that.
   * @param {HTMLElement} view
   */
  showInView(view) {
    const page = this.show(view);
    // A view is attached only after it is rendered.
    const attached = new ResizeObserver(() => {
      if (!view.isConnected) return;
      attached.disconnect();
      if (view.closest(".jupyter-widgets-disconnected")) this.link.lose();
      this.show(view, page);
    });
    attached.observe(view);
    return () => attached.disconnect();
  }

  /**
   * A page whose output was replaced is used again, so that it keeps its zoom, its size and its focus.
   * @param {HTMLElement} holder
   */
  show(holder, page = this.pages.find((other) => this.isHomeless(other))) {
    const shown = page ?? this.makePage();
    if (!page) this.pages.push(shown);
    this.areas.delete(shown);
    shown.frame.settle(holder);
    shown.update();
    const area = holder.closest(".jp-OutputArea");
    if (area) this.watch(shown, area);
    return shown;
  }

  /** @param {Page} page */
  isHomeless(page) {
    return this.areas.get(page)?.contains(page.frame.holder) === false;
  }

  /**
   * A debugger that is pinned or fills the window must go when its output is cleared.
   * @param {Page} page
   * @param {Element} area
   */
  watch(page, area) {
    this.areas.set(page, area);
    const { holder } = page.frame;
    const cleared = new MutationObserver(() => {
      if (area.contains(holder)) return;
      cleared.disconnect();
      if (page.frame.holder === holder) page.frame.arrange("");
    });
    cleared.observe(area, { childList: true, subtree: true });
  }
}
