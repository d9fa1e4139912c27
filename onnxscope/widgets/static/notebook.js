/** Hand the focus, and the keys that save and that run cells, back to the notebook around the debugger. */

/** @param {KeyboardEvent} event */
export const runsCell = (event) =>
  event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey);

/** @param {KeyboardEvent} event */
export const saves = (event) => (event.ctrlKey || event.metaKey) && !event.altKey && /^s$/i.test(event.key);

/** @param {KeyboardEvent} event */
export function copyOf({ key, code, keyCode, shiftKey, ctrlKey, metaKey, altKey }) {
  const modifiers = { shiftKey, ctrlKey, metaKey, altKey };
  return new KeyboardEvent("keydown", { key, code, keyCode, ...modifiers, bubbles: true, cancelable: true });
}

/**
 * Focus the notebook's current cell, and return it. Outside JupyterLab, only give up the focus.
 * @param {Element} inside an element of the notebook
 */
export function focusNotebook(inside) {
  const cell = inside.closest(".jp-NotebookPanel")?.querySelector(".jp-Cell.jp-mod-active");
  const { activeElement } = /** @type {Document | ShadowRoot} */ (inside.getRootNode());
  if (cell instanceof HTMLElement) cell.focus({ preventScroll: true });
  else if (activeElement instanceof HTMLElement) activeElement.blur();
  return cell;
}

/**
 * JupyterLab ignores its shortcuts inside the debugger, so some keys are pressed again outside.
 * Returns whether the key was one of them.
 * @param {Element} inside the widget's place in its cell
 * @param {KeyboardEvent} event
 */
export function passToNotebook(inside, event) {
  const panel = inside.closest(".jp-NotebookPanel");
  if (!(runsCell(event) || (saves(event) && panel))) return false;
  event.preventDefault();
  event.stopPropagation();
  const cell = panel?.querySelector(".jp-Cell.jp-mod-active");
  if (saves(event)) {
    panel?.dispatchEvent(copyOf(event));
  } else if (cell && !cell.contains(inside)) {
    focusNotebook(inside)?.dispatchEvent(copyOf(event));
  } else if (event.shiftKey && cell?.nextElementSibling?.matches(".jp-Cell")) {
    // A click in the widget has made its cell the current one. To run that again would drop all edits.
    const down = { key: "ArrowDown", code: "ArrowDown", keyCode: 40, bubbles: true, cancelable: true };
    focusNotebook(inside)?.dispatchEvent(new KeyboardEvent("keydown", down));
  }
  return true;
}
