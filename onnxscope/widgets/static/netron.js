/** Show the model in the Netron that the Jupyter server serves. */
import { focusedIn } from "./fields.js";
import { copyOf, passToNotebook, runsCell, saves } from "./notebook.js";

const MISSING =
  "Netron is served by onnxscope's Jupyter server extension, which is not running here. Install onnxscope in the " +
  "environment that JupyterLab runs in, and restart JupyterLab. Or call dbg.save_model(path, shapes=True) and open " +
  "that file in Netron.";

/**
 * Netron takes the focus whenever it has drawn a model, and its frame keeps all keys from the notebook.
 * @param {HTMLIFrameElement} frame
 */
function tame(frame) {
  const inside = /** @type {Window & typeof globalThis} */ (frame.contentWindow);
  for (const { prototype } of [inside.HTMLElement, inside.SVGElement]) {
    const focus = prototype.focus;
    prototype.focus = function (options) {
      if (focusedIn(frame)) focus.call(this, { ...options, preventScroll: true });
    };
  }
  inside.addEventListener("keydown", (event) => {
    const root = frame.closest("[data-onnxscope]");
    if (!root) return passToNotebook(frame, event);
    if (saves(event)) event.preventDefault();
    if (event.key === "Escape" || saves(event) || runsCell(event)) root.dispatchEvent(copyOf(event));
  });
}

/**
 * @param {HTMLElement} holder
 * @param {import("./link.js").Link} link
 */
export async function showNetron(holder, link) {
  /** @param {string} text */
  const say = (text) =>
    holder.replaceChildren(Object.assign(document.createElement("p"), { textContent: text }));
  say("Loading Netron…");
  const config = JSON.parse(document.getElementById("jupyter-config-data")?.textContent ?? "{}");
  const page = `${config.baseUrl ?? "/"}onnxscope/netron/index.html`;
  if (!config.onnxscopeNetron) return say(MISSING);
  try {
    const model = URL.createObjectURL(new Blob([await link.ask("netron")]));
    link.cleanups.push(() => URL.revokeObjectURL(model));
    // Netron appends a query to the address, which a blob survives only after a #.
    const src = `${page}?identifier=model.onnx&url=${encodeURIComponent(`${model}#`)}`;
    const frame = Object.assign(document.createElement("iframe"), { src, title: "Netron" });
    frame.addEventListener("load", () => tame(frame));
    holder.replaceChildren(frame);
  } catch (error) {
    say(String(error));
  }
}
