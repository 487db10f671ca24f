// Shows a text of any length by keeping only the lines near the screen in the document.

import { fill, h, whenSized } from "../dom.js";
import { head } from "../format.js";
import { colour } from "./highlight.js";
import { LongLists } from "./long-lists.js";

const LINE_HEIGHT = 20; // as in code.css
const BLOCK_LINES = 64;
const MAX_COLUMNS = 2000;
const SETTLE_MS = 40;
const GUTTER = 64;
const MATCHES = new Highlight();
CSS.highlights.set("match", MATCHES);

export class LineView {
  cursor = -1;
  #marks = new Map();
  #blocks = new Map();
  #coloured = new WeakSet();
  #top = 0; // the browser forgets the scroll position of an element that is hidden
  #wanted = null;
  #settling;
  #sought = "";
  #ranges = [];

  /** `onPick` gets the index of a line that is clicked, or reached with the keyboard. */
  constructor(listing, label, onPick) {
    const lists = new LongLists();
    const shown = (line) =>
      line.length > MAX_COLUMNS ? head(lists.shorten(line), MAX_COLUMNS) : line;
    const lines = listing.lines.map(shown);
    Object.assign(this, { lines, language: listing.language, onPick });
    const columns = lines.reduce((most, line) => Math.max(most, line.length), 0);
    this.sheet = h("div", { class: "sheet" });
    this.sheet.style.height = `${lines.length * LINE_HEIGHT}px`;
    this.sheet.style.width = `${columns + 12}ch`;
    this.sheet.style.setProperty("--digits", String(lines.length).length);
    this.element = h("div", {
      class: "lines",
      tabindex: 0,
      role: "region",
      "aria-label": label,
      onscroll: () => this.#render(),
      onclick: (event) => this.#click(event),
      onkeydown: (event) => this.#key(event),
    }, this.sheet);
    whenSized(this.element, () => {
      this.element.scrollTop = this.#top;
      if (this.#wanted !== null) this.reveal(this.#wanted);
      this.#render();
    });
  }

  /** `marks` gives the class of each marked line, by index. `sought` is highlighted in them. */
  mark(marks = this.#marks, sought = this.#sought) {
    if (sought !== this.#sought) this.element.scrollLeft = 0; // which only a match has moved
    [this.#marks, this.#sought] = [marks, sought];
    for (const row of this.sheet.querySelectorAll(".line")) this.#paint(row);
    this.#highlight();
  }

  /** Puts the cursor on a line, and scrolls to it, and to its match, if need be. */
  reveal(index) {
    const { element } = this;
    this.cursor = index;
    this.#wanted = element.clientHeight ? null : index;
    const offset = index * LINE_HEIGHT - element.scrollTop;
    if (offset < 0 || offset + 2 * LINE_HEIGHT > element.clientHeight) {
      element.scrollTop = index * LINE_HEIGHT - element.clientHeight / 3;
    }
    this.#render();
    this.mark();
    const row = this.sheet.querySelector(".cursor");
    const match = row && this.#sought && rangesOf(row, this.#sought)[0]?.getBoundingClientRect();
    const frame = element.getBoundingClientRect();
    if (!match) element.scrollLeft = 0;
    else if ((match.left < frame.left + GUTTER || match.right > frame.right - GUTTER)) {
      element.scrollLeft += match.left - frame.left - frame.width / 3;
    }
  }

  #highlight() {
    for (const range of this.#ranges) MATCHES.delete(range);
    const rows = this.#sought ? [...this.sheet.querySelectorAll(".marked")] : [];
    this.#ranges = rows.flatMap((row) => rangesOf(row, this.#sought));
    for (const range of this.#ranges) MATCHES.add(range);
  }

  #paint(row) {
    const index = row.dataset.line - 1;
    row.className = `line ${this.#marks.get(index) ?? ""} ${index === this.cursor ? "cursor" : ""}`;
  }

  #render() {
    const { scrollTop, clientHeight } = this.element;
    if (!clientHeight) return;
    this.#top = scrollTop;
    const blockAt = (y) => Math.floor(Math.max(0, y) / LINE_HEIGHT / BLOCK_LINES);
    const [first, last] = [
      blockAt(scrollTop - clientHeight),
      blockAt(scrollTop + 2 * clientHeight),
    ];
    for (const [number, block] of this.#blocks) {
      if (number >= first && number <= last) continue;
      block.remove();
      this.#blocks.delete(number);
    }
    for (let number = first; number <= last; number++) {
      if (this.#blocks.has(number)) continue;
      this.#blocks.set(number, this.#block(number));
      // In order, so that text is copied and read out in order.
      this.sheet.insertBefore(this.#blocks.get(number), this.#after(number));
    }
    clearTimeout(this.#settling);
    this.#settling = setTimeout(
      () => this.#blocks.forEach((block) => this.#colour(block)),
      SETTLE_MS,
    );
  }

  #after(number) {
    return this.#blocks.get(
      Math.min(...[...this.#blocks.keys()].filter((each) => each > number)),
    ) ?? null;
  }

  #block(number) {
    const start = number * BLOCK_LINES;
    const rows = this.lines.slice(start, start + BLOCK_LINES).map((line, offset) =>
      h("div", { "data-line": start + offset + 1 }, line)
    );
    rows.forEach((row) => this.#paint(row));
    const block = h("div", { class: "block" }, rows);
    block.style.top = `${start * LINE_HEIGHT}px`;
    return block;
  }

  async #colour(block) {
    const rows = [...block.children];
    if (this.#coloured.has(block) || !rows.length) return;
    this.#coloured.add(block);
    const lines = await colour(this.language, rows.map((row) => row.textContent));
    rows.forEach((row, index) => fill(row, lines[index]));
    this.#highlight();
  }

  #click({ clientY, target }) {
    if (target === this.element || !getSelection().isCollapsed) return;
    this.cursor = Math.floor((clientY - this.sheet.getBoundingClientRect().top) / LINE_HEIGHT);
    this.onPick(this.cursor);
  }

  #key(event) {
    const page = Math.floor(this.element.clientHeight / LINE_HEIGHT);
    const steps = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -page,
      PageDown: page,
      Home: -Infinity,
      End: Infinity,
    };
    if (!(event.key in steps)) return;
    event.preventDefault();
    this.reveal(Math.max(0, Math.min(this.lines.length - 1, this.cursor + steps[event.key])));
    this.onPick(this.cursor);
  }
}

/** Where a row has `sought`, whatever its case, and across the spans that colour it. */
function rangesOf(row, sought) {
  const walker = document.createTreeWalker(row, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  const point = (offset) => {
    for (const text of texts) {
      if (offset <= text.length) return [text, offset];
      offset -= text.length;
    }
  };
  const pattern = new RegExp(sought.replace(/[^\w\s]/g, "\\$&"), "gi");
  return [...row.textContent.matchAll(pattern)].map(({ index, 0: { length } }) => {
    const range = new Range();
    range.setStart(...point(index));
    range.setEnd(...point(index + length));
    return range;
  });
}
