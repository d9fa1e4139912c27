import { Viewport } from "./viewport.js";

// The HTML report: pan and zoom each graph, and show the details of the node that is clicked.
document.body.classList.add("os-scripted");
for (const main of document.querySelectorAll(".os-main")) {
  const stage = /** @type {HTMLElement} */ (main.querySelector(".os-stage"));
  const viewport = new Viewport(stage);
  /** @param {Element | null} box */
  const select = (box) => {
    for (const panel of main.querySelectorAll("[data-panel]")) {
      panel.toggleAttribute("hidden", panel.getAttribute("data-panel") !== box?.getAttribute("data-box"));
    }
  };
  stage.addEventListener("click", (event) => {
    if (!viewport.dragged) select(/** @type {Element} */ (event.target).closest("[data-node]"));
  });
  const origin = stage.querySelector("[data-node][data-role~=origin], [data-node][data-role~=failure]");
  const [box, frame] = [origin?.getBoundingClientRect(), stage.getBoundingClientRect()];
  viewport.fit(0.65, box && { x: box.x - frame.x, y: box.y - frame.y, width: box.width, height: box.height });
  select(origin ?? stage.querySelector("[data-node]"));
}
