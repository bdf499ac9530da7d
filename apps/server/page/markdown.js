// Shows Markdown as it grows, parsing only its end.

import { patch } from "./dom.js";
import { parseBlocks } from "./trees.js";

/** A last line of nothing but these could still become a rule, an item, a fence or a table. */
const UNDECIDED = /^[\s>#*_=+`~|:-]*$|^ *\d+[.)]?$/;

export class MarkdownView {
  #element;
  /** How many blocks can no longer change, and how many characters they took. */
  #settled = { blocks: 0, length: 0 };
  #text = "";

  /** @param {Element} element */
  constructor(element) {
    this.#element = element;
  }

  /**
   * @param {string} text
   * @param {boolean} growing whether more may follow
   */
  show(text, growing) {
    if (!text.startsWith(this.#text)) {
      this.#element.replaceChildren();
      this.#settled = { blocks: 0, length: 0 };
    }
    this.#text = text;
    const source = text.slice(this.#settled.length).split("\n");
    const lines = source.map((line) => line.replaceAll("\r", ""));
    if (growing && UNDECIDED.test(lines[lines.length - 1])) lines.pop();
    const blocks = parseBlocks(lines.join("\n"), growing);
    const trees = blocks.map(({ tree }) => tree);
    patch(this.#element, trees, this.#settled.blocks);

    // The last block may yet join the one before it.
    if (blocks.length <= 2) return;
    this.#settled.blocks += blocks.length - 2;
    for (const line of source.slice(0, blocks[blocks.length - 2].start))
      this.#settled.length += line.length + 1;
  }
}
