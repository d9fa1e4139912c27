/** Tell the kernel how much of a table fits into the Values tab, so that it sends no column to be cut. */

const FONT_SIZE = 11; // of the grid
const MARGINS = 24 + 16; // the panel's padding, and a scroll bar that may come
const ROW = 20;
const ABOVE_AND_BELOW = 230; // the heading and the buttons

export class Room {
  /**
   * @param {HTMLElement} body
   * @param {import("./link.js").Link} link
   */
  constructor(body, link) {
    this.body = body;
    this.link = link;
    this.told = "";
    this.pen = document.createElement("canvas").getContext("2d");
  }

  tell() {
    const cell = this.body.querySelector(".os-grid td");
    if (!cell || !this.pen || !this.body.offsetWidth) return;
    this.pen.font = `${FONT_SIZE}px ${getComputedStyle(cell).fontFamily}`;
    const letters = Math.floor((this.body.offsetWidth - MARGINS) / this.pen.measureText("0").width);
    const rows = Math.floor((this.body.offsetHeight - ABOVE_AND_BELOW) / ROW);
    if (this.told === `${letters} ${rows}`) return;
    this.told = `${letters} ${rows}`;
    this.link.tell("room", { letters, rows });
  }
}
