/** Hand the focus and the keys that run cells back to the notebook around the debugger. */

/** @param {KeyboardEvent} event */
export const runsCell = (event) =>
  event.key === "Enter" && (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey);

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
  if (cell instanceof HTMLElement) cell.focus({ preventScroll: true });
  else if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
  return cell;
}

/**
 * JupyterLab ignores its shortcuts inside the debugger, so the key is pressed again on the current cell.
 * @param {Element} inside an element of the notebook
 * @param {KeyboardEvent} event
 */
export function passToNotebook(inside, event) {
  const cell = focusNotebook(inside);
  if (!cell) return;
  event.preventDefault();
  event.stopPropagation();
  cell.dispatchEvent(copyOf(event));
}
