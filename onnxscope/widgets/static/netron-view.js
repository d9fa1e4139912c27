/** The widget of `dbg.netron()`. */
import { Link } from "./link.js";
import { showNetron } from "./netron.js";
import { coverWithBox } from "./places.js";

/** @param {{model: import("./link.js").Model, el: HTMLElement}} context */
function render({ model, el }) {
  const link = new Link(model);
  const holder = Object.assign(document.createElement("div"), { className: "os-root os-app os-netron" });
  holder.style.height = "600px";
  el.append(holder);
  showNetron(holder, link);
  return () => link.close();
}

export default { initialize: coverWithBox, render };
