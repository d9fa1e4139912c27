/** What Enter and Escape do in a field, and how the focus outlasts new markup. */

const CONTROLS = "button, input, select, summary, [tabindex]";

/** @type {WeakMap<Element, string>} what each field has last sent to the kernel */
const sent = new WeakMap();

/**
 * The focused element, if it is in a part. In a shadow root, the document only knows the host.
 * @param {Element} part
 */
export function focusedIn(part) {
  const focused = /** @type {Document | ShadowRoot} */ (part.getRootNode()).activeElement;
  return focused && part.contains(focused) ? /** @type {HTMLElement} */ (focused) : null;
}

/**
 * Whether it is a field that one types into, and whose text goes with a command.
 * @param {any} element
 * @returns {element is HTMLInputElement}
 */
const takesText = (element) =>
  element instanceof HTMLInputElement &&
  ["text", "number", "search"].includes(element.type) &&
  element.matches("[data-do], [data-form] *");

/** @param {HTMLInputElement} field */
const isDraft = (field) => field.value !== (sent.get(field) ?? field.defaultValue);

/**
 * Escape drops what was typed.
 * @param {Element | null} field
 */
export function dropDraft(field) {
  if (!takesText(field)) return;
  field.value = field.defaultValue;
  sent.delete(field);
}

/**
 * What tells a control from the others, from the most to the least exact. A pager's command changes with its page.
 * @param {Element} control
 */
function namesOf(control) {
  const [command, name, label] = ["data-do", "name", "aria-label"].map((key) => control.getAttribute(key));
  const kind = `${control.tagName} ${command && JSON.parse(command).do} ${name} ${label}`;
  return [
    `${kind} ${command}`,
    `${kind} ${control.matches("button, summary") ? control.textContent : command}`,
  ];
}

export class Fields {
  /**
   * @param {HTMLElement} root
   * @param {(control: Element) => void} send sends the command that is written on a control
   */
  constructor(root, send) {
    this.root = root;
    this.send = send;
    this.isWriting = false;
    /** @type {{part: Element, control: HTMLElement, at: number} | null} a focused control that has vanished */
    this.missing = null;
    root.addEventListener("change", ({ target }) => {
      // A browser also reports a change when a field with a draft is removed, or is left after Enter.
      if (this.isWriting || (takesText(target) && !isDraft(target))) return;
      if (target instanceof Element && target.matches(":is(input, select)[data-do]")) this.commit(target);
    });
    for (const type of ["pointerdown", "keydown"])
      root.addEventListener(type, () => Object.assign(this, { missing: null }), { capture: true });
  }

  /** @param {Element} field */
  commit(field) {
    if (takesText(field)) sent.set(field, field.value);
    this.send(field);
  }

  /**
   * On Enter, send a field or press its form's button. Returns whether the key is used up.
   * @param {KeyboardEvent} event
   */
  submit(event) {
    const field = /** @type {Element} */ (event.target);
    if (event.key !== "Enter" || event.isComposing) return false;
    if (takesText(field) && field.dataset.do) {
      if (isDraft(field) || field.value !== field.defaultValue) this.commit(field);
    } else if (field.matches("[data-form] :is(input, select)")) {
      if (takesText(field)) sent.set(field, field.value);
      const button = field.closest("[data-form]")?.querySelector("button[data-do]:enabled");
      if (button) this.send(button);
    } else {
      return false;
    }
    event.preventDefault();
    event.stopPropagation();
    return true;
  }

  /**
   * Replace a part's content. The focus goes to the same control in it, now or when that comes back.
   * @param {Element} part
   * @param {string} html made and escaped by the kernel
   */
  write(part, html) {
    const control = focusedIn(part);
    if (control) this.missing = { part, control, at: alike(part, control, 0).indexOf(control) };
    this.isWriting = true;
    part.innerHTML = html;
    this.isWriting = false;
    if (this.missing?.part !== part || !(control || focusedIn(this.root) === this.root)) return;
    const { control: old, at } = this.missing;
    const exact = alike(part, old, 0);
    const similar = alike(part, old, 1);
    const twin = exact[at] ?? exact[0] ?? (control && similar.length === 1 ? similar[0] : null);
    if (!twin || twin.matches(":disabled")) return this.root.focus({ preventScroll: true });
    this.missing = null;
    twin.focus({ preventScroll: true });
    if (takesText(old) && takesText(twin)) carryOver(old, twin);
  }
}

/**
 * @param {Element} part
 * @param {Element} control
 * @param {number} level which of its names the others must share
 */
function alike(part, control, level) {
  const name = namesOf(control)[level];
  const controls = /** @type {HTMLElement[]} */ ([...part.querySelectorAll(CONTROLS)]);
  return controls.filter((other) => namesOf(other)[level] === name);
}

/**
 * Keep what is being typed, and the caret.
 * @param {HTMLInputElement} old
 * @param {HTMLInputElement} twin
 */
function carryOver(old, twin) {
  if (isDraft(old) && old.defaultValue === twin.defaultValue) twin.value = old.value;
  if (old.selectionStart !== null) twin.setSelectionRange(old.selectionStart, old.selectionEnd);
}
