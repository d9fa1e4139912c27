/** The fixed parts of the page, and one table of commands for the buttons, the keys and the help. */

/** @type {Record<string, {label: string, keys: string[], help: string}>} */
export const COMMANDS = {
  start: { label: "|◀", keys: ["Home"], help: "Go to the start" },
  run_back: { label: "◀◀", keys: ["r"], help: "Rewind to the last breakpoint" },
  back: { label: "Back", keys: ["ArrowLeft"], help: "One node back" },
  step: { label: "Step", keys: ["ArrowRight"], help: "Run one node, going into bodies" },
  next: { label: "Over", keys: ["n"], help: "Run one node with its whole body" },
  finish: { label: "Out", keys: ["o"], help: "Run to the end of this body" },
  next_iteration: { label: "", keys: ["i"], help: "Run to this node in the next iteration" },
  run: { label: "Continue", keys: ["c"], help: "Run to a breakpoint or a failure" },
  pause: { label: "Pause", keys: ["p"], help: "Pause the recording" },
  next_line: { label: "Next line", keys: ["j"], help: "Run to the end of the next line of this function" },
  step_line: { label: "Into", keys: ["J"], help: "Run to the end of the next line, going into calls" },
  last_line: { label: "Previous line", keys: ["k"], help: "Rewind to the end of the line before" },
  source: { label: "Source", keys: ["v"], help: "Show or hide the source code" },
  producer: { label: "", keys: ["ArrowUp"], help: "Select the node that made the operand" },
  consumer: { label: "", keys: ["ArrowDown"], help: "Select the node that reads the result" },
  sibling: { label: "", keys: ["s"], help: "After ↑ or ↓, the next operand or reader" },
  backward: { label: "", keys: ["["], help: "Back to the selection before" },
  forward: { label: "", keys: ["]"], help: "Forward again" },
  origin: { label: "", keys: ["g"], help: "Go to the origin" },
  break: { label: "", keys: ["b"], help: "Breakpoint on the selected node" },
  breaks: { label: "Break on…", keys: ["B"], help: "Breakpoints on NaN, a new zero or a condition" },
  undo: { label: "", keys: ["u"], help: "Undo the last edit" },
  redo: { label: "", keys: ["U"], help: "Redo it" },
  cause: { label: "Cause", keys: ["1"], help: "Show only the way of the fault" },
  modules: { label: "Modules", keys: ["2"], help: "Show the graph folded by module" },
  all: { label: "All", keys: ["3"], help: "Show every node" },
  search: { label: "", keys: ["/"], help: "Search nodes, inputs and weights" },
  out: { label: "−", keys: ["-"], help: "Zoom out" },
  in: { label: "+", keys: ["+", "="], help: "Zoom in" },
  fit: { label: "Fit", keys: ["f"], help: "Fit the graph" },
  follow: { label: "Follow", keys: ["l"], help: "Keep the cursor in sight" },
  fold: { label: "Fold", keys: ["z"], help: "Fold the module around the selection" },
  names: { label: "Names", keys: ["a"], help: "Show shapes in names, or in numbers" },
  tab: { label: "", keys: ["t"], help: "Next tab of the inspector" },
  pin: { label: "Pin", keys: ["d"], help: "Keep it in view beside the notebook" },
  fill: { label: "Expand", keys: ["w"], help: "Fill the window" },
  help: { label: "?", keys: ["?"], help: "Show or hide the keys" },
};

export const TABS = ["node", "values", "plot", "variables", "timeline", "findings", "sizes", "try", "netron"];

/** @type {Record<string, string>} */
const ARROWS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓" };

/** @param {string} name */
const keyOf = (name) => ARROWS[COMMANDS[name].keys[0]] ?? COMMANDS[name].keys[0];

/** @param {string} names */
function buttons(names) {
  const made = names.split(" ").map((name) => {
    const { label, help } = COMMANDS[name];
    const spoken = /^\w/.test(label) ? label : help;
    return `<button type="button" data-command="${name}" aria-label="${spoken}" title="${help} (${keyOf(name)})">${label}</button>`;
  });
  return `<span class="os-set">${made.join("")}</span>`;
}

export const LOST = `<div class="os-notice os-suspect">
  <span>The kernel that made this debugger is gone. Run the cell again.</span></div>`;

const CONDITIONS = `Compare op, node, iteration, shape, shape[1], rank, size, min, max, nans or infs of a node's result.
Join comparisons with and, or, not.`;

const BREAKING = `<div class="os-breaking os-row" hidden>
  <span class="os-dim">Break on</span>
  <button type="button" data-birth="nan" data-do='{"do": "break_on_birth", "of": "nan"}' title="Where NaN or Inf is first made">New NaN or Inf</button>
  <button type="button" data-birth="zero" data-do='{"do": "break_on_birth", "of": "zero"}' title="Where an axis becomes 0">New zero</button>
  <span class="os-row" data-form>
    <input name="condition" aria-label="Condition" placeholder='max > 100, or op == "Conv" and shape[1] != 64' title="${CONDITIONS}" spellcheck="false" autocomplete="off">
    <select name="where" aria-label="Where to test it"><option value="any">at any node</option><option value="selected">at the selected node</option></select>
    <button type="button" data-do='{"do": "break_when"}'>Add</button>
  </span>
</div>`;

export const PAGE = `
  <div class="os-banner" role="status"></div>
  <div class="os-toolbar">
    ${buttons("start run_back back step next finish run pause")}
    <span class="os-track"><input type="range" min="-1" aria-label="Position"><output></output></span>
    ${buttons("cause modules all")}
    <span class="os-search">
      <input type="search" placeholder="Search" title="By name, operator or shape, such as: layer 3 softmax, or conv 1x64 (/)" aria-label="Search" autocomplete="off"><div class="os-matches"></div>
    </span>
  </div>
  <div class="os-notices" role="status"></div>
  <div class="os-jobs"></div>
  <div class="os-edits"></div>
  <div class="os-bar"><div class="os-crumbs"></div>${buttons("breaks")}${buttons("source pin fill help")}</div>
  ${BREAKING}
  <div class="os-watched"></div>
  <div class="os-main">
    <div class="os-work"><div>
      <section class="os-code" aria-label="Source code" hidden>
        <header>${buttons("last_line next_line step_line")}<div class="os-callers"></div></header>
        <div class="os-lines"></div><footer></footer>
      </section>
      <div class="os-stage">
        <div class="os-canvas"></div>
        <canvas class="os-minimap" title="Click or drag to move" hidden></canvas>
        <div class="os-legend"></div>
        <div class="os-naming"><div></div><span></span></div>
        <div class="os-predicted" role="status"></div>
        <div class="os-corner">${buttons("names in out fit follow fold")}</div>
      </div>
    </div></div>
    <div class="os-side">
      <div class="os-split" role="separator" tabindex="0" aria-label="Size of the tabs" title="Drag, or use the arrow keys. A double click resets it"></div>
      <div class="os-tabs" role="tablist">
        ${TABS.map((tab) => `<button type="button" role="tab" data-tab="${tab}">${tab[0].toUpperCase()}${tab.slice(1)}</button>`).join("")}
      </div>
      <div class="os-body" role="tabpanel">
        <div class="os-sliders" hidden></div>
        <div class="os-panel"></div><div class="os-plot" hidden></div><div class="os-netron" hidden></div>
      </div>
    </div>
    <div class="os-help" role="dialog" aria-label="Keys" hidden>
      <h3>Keys</h3>
      <ul>${Object.entries(COMMANDS)
        .map(([name, { help }]) => `<li><kbd>${keyOf(name)}</kbd>${help}</li>`)
        .join("")}</ul>
      <p>Drag to pan. Ctrl and the wheel, or a pinch, zoom. Click a node to inspect it, its left edge for a breakpoint,
      a stacked box to unfold it, and any size in the inspector to learn why it is so. Drag the debugger's
      edge to resize it. In a field, Enter submits and Escape drops what you typed. Elsewhere Escape returns to the
      notebook. Ctrl+S saves it, and Shift+Enter never runs the debugger's own cell.</p>
    </div>
  </div>
  <div class="os-grip" title="Drag to resize"></div>`;
