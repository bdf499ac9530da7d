// Markdown's blocks, as models write them: CommonMark with tables, lenient about indentation, and no HTML.

import { branch } from "./dom.js";
import { parseSpans } from "./spans.js";

/** @import { Tree } from "./dom.js" */
/** @typedef {{ tree: Tree, start: number }} Block A tree and the line where it starts. */

/** Quotes and lists deeper than this stay text. */
const MAX_DEPTH = 24;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})\s*(\S*)/;
const HEADING = /^ {0,3}(#{1,6}) (.*)/;
const UNDERLINE = /^(={3,}|-{3,}) *$/;
const RULE = /^ *([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ *> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) {1,4}/;

/**
 * @param {string[]} lines
 * @param {boolean} growing whether more may follow the last line
 * @returns {Block[]}
 */
export function parseBlocks(lines, growing, depth = 0) {
  const reader = new Reader(lines, growing, depth);
  const blocks = [];
  for (reader.take(isBlank); reader.at < lines.length; reader.take(isBlank)) {
    blocks.push({ start: reader.at, tree: reader.block() });
  }
  return blocks;
}

/** @param {string} line */
const isBlank = (line) => line.trim() === "";

/** @param {string} line */
const indentOf = (line) => line.length - line.trimStart().length;

/** @param {string} line @param {number} width */
const dedent = (line, width) => line.slice(Math.min(width, indentOf(line)));

/** @param {string} line */
const cellsOf = (line) =>
  line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim().replaceAll("\\|", "|"));

/** @param {string} language @param {string[]} lines */
function code(language, lines) {
  const copy = branch("button", ["Copy"], { type: "button", class: "copy", "aria-label": "Copy code" });
  const text = branch("pre", [branch("code", [lines.join("\n")])], { dir: "ltr", tabindex: "0" });
  return branch("figure", [branch("figcaption", [language, copy]), text]);
}

class Reader {
  at = 0;

  /** @param {string[]} lines @param {boolean} growing @param {number} depth */
  constructor(lines, growing, depth) {
    this.lines = lines;
    this.growing = growing;
    this.depth = depth;
  }

  get line() {
    return this.lines[this.at] ?? "";
  }

  /** Whether what was last read may yet grow. */
  get atGrowingEnd() {
    return this.growing && this.at >= this.lines.length;
  }

  /** @param {(line: string) => boolean} belongs */
  take(belongs) {
    const start = this.at;
    while (this.at < this.lines.length && belongs(this.line)) this.at++;
    return this.lines.slice(start, this.at);
  }

  /** @returns {Tree} */
  block() {
    const read = this.markedBlock();
    if (read) return read();
    if (indentOf(this.line) < 4) return this.paragraph();
    const lines = this.take((line) => isBlank(line) || indentOf(line) >= 4).map((line) => line.slice(4));
    return code("", [lines.join("\n").trimEnd()]);
  }

  /** What reads the block that this line starts, if it starts one. */
  markedBlock() {
    const [fence, heading] = [FENCE.exec(this.line), HEADING.exec(this.line)];
    const mayNest = this.depth < MAX_DEPTH;
    if (fence) return () => this.fenced(fence);
    if (heading) return () => this.heading(heading[1].length, heading[2].replace(/ #+$/, ""));
    if (RULE.test(this.line)) return () => this.rule();
    if (mayNest && QUOTE.test(this.line)) return () => this.quote();
    if (mayNest && ITEM.test(this.line)) return () => this.list();
    if (this.startsTable()) return () => this.table();
    return undefined;
  }

  paragraph() {
    const lines = this.take((line) => !isBlank(line) && !UNDERLINE.test(line) && !this.markedBlock());
    if (lines.length === 0) lines.push(this.lines[this.at++]);
    const text = lines.join("\n").trim();
    if (lines.length === 1 && UNDERLINE.test(this.line))
      return this.heading(this.line[0] === "=" ? 1 : 2, text);
    return branch("p", parseSpans(text, this.atGrowingEnd));
  }

  /** @param {number} level @param {string} text */
  heading(level, text) {
    this.at++;
    // The page itself uses the first two levels.
    return branch(`h${Math.min(level + 2, 6)}`, parseSpans(text.trim(), this.atGrowingEnd));
  }

  rule() {
    this.at++;
    return branch("hr", []);
  }

  /** @param {string[]} opening */
  fenced([, indent, fence, language]) {
    const closing = new RegExp(`^ {0,${indent.length + 3}}${fence[0]}+\\s*$`);
    this.at++;
    const lines = this.take((line) => !(closing.test(line) && line.trim().length >= fence.length));
    this.at++;
    const text = lines.map((line) => dedent(line, indent.length));
    return code(language, text);
  }

  /** @param {string[]} lines */
  nested(lines) {
    return parseBlocks(lines, this.atGrowingEnd, this.depth + 1).map(({ tree }) => tree);
  }

  quote() {
    const lines = this.take((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
    return branch("blockquote", this.nested(lines));
  }

  list() {
    const start = /^ *(\d+)/.exec(this.line)?.[1];
    const items = [];
    for (let item = ITEM.exec(this.line); item && !RULE.test(this.line); item = ITEM.exec(this.line)) {
      const [{ length: width }, indent, marker] = item;
      if (/\d/.test(marker) !== Boolean(start)) break;
      const first = this.lines[this.at++].slice(width);
      const rest = this.take((line) => isBlank(line) || indentOf(line) >= indent.length + 2);
      const margin = Math.min(width, indentOf(rest.find((line) => !isBlank(line)) ?? ""));
      items.push(branch("li", this.nested([first, ...rest.map((line) => dedent(line, margin))])));
    }
    return start ? branch("ol", items, { start }) : branch("ul", items);
  }

  startsTable() {
    const next = this.lines[this.at + 1];
    if (next === undefined) return this.growing && this.line.startsWith("|");
    return (
      this.line.includes("|") && next.includes("|") && cellsOf(next).every((cell) => /^:?-+:?$/.test(cell))
    );
  }

  table() {
    const header = this.lines[this.at++];
    const alignments = cellsOf(this.line).map((rule) =>
      !rule.endsWith(":") ? "left" : rule.startsWith(":") ? "center" : "right",
    );
    this.at++;
    const rows = [header, ...this.take((line) => line.includes("|"))].map((line, row, { length }) => {
      const cells = cellsOf(line).map((cell, column) => {
        const spans = parseSpans(cell, this.atGrowingEnd && row === length - 1);
        return branch(row === 0 ? "th" : "td", spans, { class: alignments[column] ?? "left" });
      });
      return branch("tr", cells);
    });
    return branch("div", [branch("table", rows)], { class: "table", tabindex: "0" });
  }
}
