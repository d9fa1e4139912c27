/** The debugger's widget. The kernel decides everything; this applies its state and sends back what the user does. */
import { COMMANDS, LOST, PAGE, TABS } from "./controls.js";
import { dropDraft, Fields, focusedIn } from "./fields.js";
import { Frame } from "./frame.js";
import { Graph } from "./graph.js";
import { Jobs } from "./jobs.js";
import { Link } from "./link.js";
import { showNetron } from "./netron.js";
import { focusNotebook, passToNotebook } from "./notebook.js";
import { Places } from "./places.js";
import { onThemeChange, Plot } from "./plot.js";
import { Room } from "./room.js";
import { Search } from "./search.js";
import { Predictions, Sliders } from "./sizes.js";
import { Source } from "./source.js";

class Page {
  /** @param {Link} link */
  constructor(link) {
    const root = Object.assign(document.createElement("div"), {
      className: "os-root os-app",
      tabIndex: 0,
      innerHTML: PAGE,
    });
    root.setAttribute("data-onnxscope", "");
    root.setAttribute("data-lm-suppress-shortcuts", "true");
    this.root = root;
    this.frame = new Frame(root);
    this.link = link;
    this.graph = new Graph(this.part(".os-stage"), link);
    this.plot = new Plot(this.part(".os-plot"), link, (x) => link.tell("goto", { step: x }));
    this.room = new Room(this.part(".os-body"), link);
    this.sliders = new Sliders(this.part(".os-body"), link);
    this.jobs = new Jobs(root, link);
    this.predictions = new Predictions(this.part(".os-stage"), this.graph);
    this.source = new Source(this, link);
    this.slider = /** @type {HTMLInputElement} */ (this.part(".os-track input"));
    this.search = new Search(this.part(".os-search"), link);
    /** @type {Map<string, string>} */
    this.written = new Map();
    this.netronShows = "";
    this.subject = "";
    root.addEventListener("click", (event) => this.click(/** @type {Element} */ (event.target)));
    this.fields = new Fields(root, (control) => this.send(control));
    root.addEventListener("keydown", (event) => this.key(event));
    this.slider.addEventListener("input", () => link.tell("goto", { step: this.slider.valueAsNumber }));
    link.on("change", () => this.update());
    this.watchSurroundings();
  }

  watchSurroundings() {
    // The output area may get its size only later, and changes it with the window and the side bars.
    const resizing = new ResizeObserver(() => {
      if (!this.root.clientWidth) return;
      this.graph.resized();
      this.update();
    });
    resizing.observe(this.part(".os-stage"));
    this.link.cleanups.push(() => resizing.disconnect());
    onThemeChange(this.link, () => this.update());
  }

  /** @param {string} selector */
  part(selector) {
    return /** @type {HTMLElement} */ (this.root.querySelector(selector));
  }

  /**
   * Replace a part's content if it has changed, and keep the focus where it was.
   * @param {string} selector
   * @param {string} html made and escaped by the kernel
   */
  write(selector, html) {
    if (this.written.get(selector) === html) return;
    this.written.set(selector, html);
    this.fields.write(this.part(selector), html);
  }

  update() {
    const [scene, cursor, panel] = ["scene", "cursor", "panel"].map((name) => this.link.model.get(name));
    if (!scene.svg || !this.root.isConnected) return;
    this.write(".os-banner", this.link.model.get("banner"));
    this.search.show(this.link.model.get("matches"));
    this.write(".os-notices", this.link.gone ? LOST : cursor.notice);
    this.jobs.show();
    this.root.classList.toggle("os-gone", this.link.gone);
    this.write(".os-crumbs", cursor.crumbs);
    this.write(".os-edits", cursor.editList);
    for (const toggle of this.root.querySelectorAll("[data-birth]"))
      toggle.setAttribute("aria-pressed", String(cursor.births.includes(toggle.getAttribute("data-birth"))));
    this.write(".os-watched", cursor.watches);
    this.write(".os-panel", panel.html);
    if (panel.tab === "values") this.room.tell();
    const subject =
      panel.tab === "sizes" ? "sizes" : `${panel.tab} ${cursor.selected} ${cursor.scrollRequests}`;
    if (this.subject !== subject) this.part(".os-body").scrollTop = 0;
    this.subject = subject;
    this.part(".os-main").classList.toggle("os-whole", panel.tab === "netron");
    this.part(".os-legend").textContent = scene.legend;
    this.source.show(this.link.model.get("source"));
    this.graph.update(scene, cursor, this.link.model.get("labels"));
    this.predictions.show(this.link.model.get("forecast"));
    this.source.light(this.graph.elements);
    this.sliders.show(this.link.model.get("sliders"));
    this.part(".os-naming > div").textContent = cursor.namingKey;
    this.part(".os-naming > span").textContent = cursor.namingNote;
    this.part("[data-command=names]").setAttribute("aria-pressed", String(cursor.names));
    this.updateToolbar(scene, cursor);
    for (const tab of this.root.querySelectorAll("[data-tab]")) {
      tab.setAttribute("aria-selected", String(tab.getAttribute("data-tab") === panel.tab));
    }
    this.part(".os-plot").hidden = !panel.plot;
    if (panel.plot) this.plot.show(this.link.model.get("figure"), cursor.position);
    this.part(".os-panel").hidden = panel.tab === "netron";
    this.part(".os-netron").hidden = panel.tab !== "netron";
    if (panel.tab === "netron" && this.netronShows !== `${cursor.run} ${cursor.ended}`) {
      this.netronShows = `${cursor.run} ${cursor.ended}`;
      showNetron(this.part(".os-netron"), this.link);
    }
  }

  /**
   * @param {{view: string, hasCause: boolean}} scene
   * @param {{position: number, steps: number, ended: boolean, running: boolean, depth: number, counter: string}} cursor
   */
  updateToolbar(scene, cursor) {
    /** @param {string} name */
    const button = (name) => /** @type {HTMLButtonElement} */ (this.part(`[data-command=${name}]`));
    this.slider.max = String(cursor.steps - 1);
    if (!this.slider.matches(":active")) this.slider.value = String(cursor.position);
    this.part(".os-track output").textContent = cursor.counter;
    for (const view of ["cause", "modules", "all"])
      button(view).setAttribute("aria-pressed", String(view === scene.view));
    button("follow").setAttribute("aria-pressed", String(this.graph.following));
    const focused = focusedIn(this.root);
    for (const control of this.root.querySelectorAll(".os-toolbar :is(input, button)"))
      control.toggleAttribute("disabled", this.link.gone);
    button("cause").disabled ||= !scene.hasCause;
    button("finish").disabled ||= cursor.depth === 0;
    button("pause").disabled ||= !cursor.running;
    if (focused?.matches(":disabled")) this.root.focus({ preventScroll: true });
    this.root.dataset.position = String(cursor.position);
  }

  /** @param {string} name */
  command(name) {
    const { link, graph } = this;
    /** @type {Record<string, () => unknown>} */
    const local = {
      start: () => link.tell("goto", { step: -1 }),
      origin: () => link.tell("finding"),
      search: () => this.search.field.focus(),
      pin: () => this.frame.toggle("pin"),
      fill: () => this.frame.toggle("fill"),
      in: () => graph.viewport.zoom(1.25),
      out: () => graph.viewport.zoom(0.8),
      fit: () => graph.viewport.fit(),
      follow: () => {
        graph.following = !graph.following;
        this.update();
      },
      tab: () =>
        link.tell("tab", { name: TABS[(TABS.indexOf(link.model.get("panel").tab) + 1) % TABS.length] }),
      breaks: () => {
        const isHidden = this.part(".os-breaking").toggleAttribute("hidden");
        this.part("[data-command=breaks]").setAttribute("aria-pressed", String(!isHidden));
        if (!focusedIn(this.root)?.checkVisibility()) this.root.focus({ preventScroll: true });
      },
      help: () => this.part(".os-help").toggleAttribute("hidden"),
    };
    if (name === "source" || name.endsWith("_line")) link.tell(name);
    else if (name in local) local[name]();
    else if (["cause", "modules", "all"].includes(name)) link.tell("view", { name });
    else if (["pause", "break", "undo", "redo", "next_iteration", "fold", "names"].includes(name))
      link.tell(name);
    else if (["producer", "consumer", "sibling", "backward", "forward"].includes(name)) link.tell(name);
    else link.tell("move", { name });
  }

  /** @param {Element} target */
  click(target) {
    const command = target.closest("[data-command]")?.getAttribute("data-command");
    const tab = target.closest("[data-tab]")?.getAttribute("data-tab");
    if (command) this.command(command);
    else if (tab) this.link.tell("tab", { name: tab });
    else if (target.closest(".os-help")) this.command("help");
    else this.send(target.closest("button[data-do]"));
    if (!target.closest(".os-search")) this.search.close();
  }

  /**
   * Send the command that the kernel wrote on a button or a field, with what was typed.
   * @param {Element | null} element
   */
  send(element) {
    if (!element) return;
    const { do: name, ...values } = JSON.parse(element.getAttribute("data-do") ?? "");
    if (element instanceof HTMLInputElement) values.text = element.value;
    for (const field of element.closest("[data-form]")?.querySelectorAll("[name]") ?? []) {
      values[field.getAttribute("name") ?? ""] = /** @type {HTMLInputElement} */ (field).value;
    }
    this.link.tell(name, values);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    if (this.fields.submit(event) || passToNotebook(this.frame.holder, event)) return;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopPropagation();
    if (event.key === "Escape") {
      this.escape();
    } else if (event.target === this.search.field) {
      this.search.key(event);
    } else if (!(/** @type {Element} */ (event.target).matches("input:not([type=range]), select"))) {
      const name = Object.keys(COMMANDS).find((candidate) => COMMANDS[candidate].keys.includes(event.key));
      if (!name) return;
      event.preventDefault();
      this.command(name);
    }
  }

  /** Leave the innermost thing: the help, a field, the filled window, and at last the debugger. */
  escape() {
    const help = this.part(".os-help");
    const focused = focusedIn(this.root);
    const inField = focused?.matches("input:not([type=range]), select, iframe");
    dropDraft(focused);
    this.search.close();
    if (!help.hidden || inField) {
      help.hidden = true;
      this.root.focus({ preventScroll: true });
    } else if (this.frame.mode === "fill") {
      this.frame.toggle("fill");
    } else {
      focusNotebook(this.frame.holder);
    }
  }
}

/** anywidget calls this once for each debugger. */
export default function widget() {
  /** @type {Places} */
  let places;
  return {
    /** @param {{model: import("./link.js").Model}} context */
    initialize({ model }) {
      const link = new Link(model);
      places = new Places(link, () => new Page(link));
      return () => link.close();
    },
    /** @param {{el: HTMLElement}} context */
    render: ({ el }) => places.showInView(el),
  };
}
