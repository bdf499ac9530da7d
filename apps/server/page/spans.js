// Markdown within a block: code, emphasis and links.

import { branch } from "./dom.js";

/** @import { Tree } from "./dom.js" */
/** @typedef {{ mark: string, at: number }} Opener A mark that awaits its partner, and its place in the output. */

/** Past this many unclosed marks the oldest stays text, which bounds both nesting and time. */
const MAX_OPENERS = 32;

const TOKEN = new RegExp(
  [
    // Brackets keep their backslash, since models write mathematics in \( \) and \[ \].
    /\\(?<escaped>[\\`*_~|#<>!.+$-])|\\[[\]]/,
    /(?<ticks>`+)/,
    /(?<run>\*+|_+|~+)/,
    /(?<bracket>!?\[)/,
    /(?<close>\])(?:\((?<target>(?:[^\s()]|\([^\s()]*\))*)(?: "[^"]*")?(?<end>\)|$))?/,
    /<(?<enclosed>https?:\/\/[^\s<>]+)>/,
    /(?<bare>\bhttps?:\/\/(?:[^\s<>()[\]`*]|\([^\s()]*\))*(?:[\w/=#-]|\([^\s()]*\)))/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

/**
 * @param {string} text
 * @param {boolean} growing whether more may follow, in which case unclosed marks reach to the end
 */
export function parseSpans(text, growing) {
  const spans = new Spans();
  let at = 0;
  while (at < text.length) {
    TOKEN.lastIndex = at;
    const token = TOKEN.exec(text);
    spans.add(text.slice(at, token?.index));
    if (!token) break;
    at = TOKEN.lastIndex;
    const { escaped, ticks, run, bracket, close, target, end, enclosed, bare } = token.groups ?? {};
    const address = enclosed ?? bare;
    if (ticks) {
      const partner = new RegExp(`(?<!\`)${ticks}(?!\`)${growing ? "|`*$" : ""}`, "g");
      partner.lastIndex = at;
      const found = partner.exec(text);
      spans.add(found ? branch("code", [text.slice(at, found.index).replace(/^ (.+) $/, "$1")]) : ticks);
      if (found) at = partner.lastIndex;
    } else if (run) {
      // What a run means depends on the character after it.
      if (text[at] || !growing) spans.addRun(run, text[token.index - 1] ?? " ", text[at] ?? " ");
    } else if (bracket) spans.open("[", bracket);
    else if (close) spans.closeBracket(token[0], end ? target : undefined, growing && end === "");
    else if (address && spans.innermost("[") < 0) spans.add(link(address, [address]) ?? address);
    else spans.add(escaped ?? token[0]);
  }
  if (growing) spans.closeEmphasis();
  return spans.trees;
}

/** A link, if the address is safe to follow. @param {string} address @param {Tree[]} children */
function link(address, children) {
  if (!/^(https?:\/\/|mailto:)/i.test(address)) return undefined;
  return branch("a", children, { href: address, title: address, target: "_blank", rel: "noreferrer" });
}

class Spans {
  /** @type {Tree[]} */
  trees = [];
  /** @type {Opener[]} */
  #openers = [];

  /** @param {Tree} tree */
  add(tree) {
    if (tree) this.trees.push(tree);
  }

  /** @param {string} mark @param {string} spelling what shows if it is never closed */
  open(mark, spelling) {
    if (this.#openers.length === MAX_OPENERS) this.#openers.shift();
    this.#openers.push({ mark, at: this.trees.length });
    this.trees.push(spelling);
  }

  /** @param {string} first a mark's first character */
  innermost(first) {
    return this.#openers.findLastIndex(({ mark }) => mark[0] === first);
  }

  /**
   * A run of asterisks, underscores or tildes, between two characters.
   * @param {string} run @param {string} before @param {string} after
   */
  addRun(run, before, after) {
    // Neither snake_case nor 2*3*4 is emphasis.
    const word = run[0] === "_" ? /[\p{L}\p{N}]/u : run === "*" ? /\w/ : undefined;
    const isMark = run[0] === "~" ? run.length === 2 : run.length <= 3;
    const opens = isMark && /\S/.test(after) && !word?.test(before) && !(word && before === ")");
    const closes = isMark && /\S/.test(before) && !word?.test(after);
    // In **a (*b*)** the run before b follows a bracket, and so closes nothing.
    const startsWord = /[([{"“‘/-]/.test(before) && /[\p{L}\p{N}]/u.test(after);
    let left = run;
    while (closes && !startsWord && left && this.innermost(run[0]) >= 0) {
      left = left.slice(this.#emphasise(this.innermost(run[0]), left.length));
    }
    if (left && opens) this.open(left, left);
    else this.add(left);
  }

  /**
   * An image becomes a link too, so that nothing is fetched.
   * @param {string} spelling
   * @param {string | undefined} address
   * @param {boolean} undecided whether the address is still being written
   */
  closeBracket(spelling, address, undecided) {
    const index = this.innermost("[");
    if (index < 0) return this.add(spelling);
    const [{ at }] = this.#openers.splice(index, 1);
    const made = address ? link(address, [address]) : undefined;
    if (undecided) this.trees[at] = "";
    else if (!made) this.add(spelling);
    else {
      const label = this.trees.splice(at).slice(1);
      this.add(label.length > 0 ? { ...made, children: label } : made);
      // Links do not nest.
      this.#openers = this.#openers.slice(0, index).filter(({ mark }) => mark !== "[");
    }
  }

  closeEmphasis() {
    this.#openers = this.#openers.filter(({ mark }) => mark !== "[");
    while (this.#openers.length > 0) this.#emphasise(this.#openers.length - 1, 2);
  }

  /**
   * Wraps all that follows an opener. Returns how many of the closing characters that took.
   * @param {number} index @param {number} available
   */
  #emphasise(index, available) {
    const [{ mark, at }] = this.#openers.splice(index);
    const used = Math.min(mark.length, available, 2);
    const children = this.trees.splice(at).slice(1);
    if (used < mark.length) this.open(mark.slice(used), mark.slice(used));
    this.add(branch(mark[0] === "~" ? "del" : used === 2 ? "strong" : "em", children));
    return used;
  }
}
