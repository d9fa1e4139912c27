/** Show the model in the Netron that the Jupyter server serves. */

const MISSING =
  "Netron is served by onnxscope's Jupyter server extension, which is not running here. Install onnxscope in the " +
  "environment that JupyterLab runs in, and restart JupyterLab. Or call dbg.save_model(path, shapes=True) and open " +
  "that file in Netron.";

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
    holder.replaceChildren(Object.assign(document.createElement("iframe"), { src, title: "Netron" }));
  } catch (error) {
    say(String(error));
  }
}
