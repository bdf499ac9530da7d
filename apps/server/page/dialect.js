// Markdown as models write it: CommonMark with tables, mathematics, and marks that are not yet closed.

import { markdownit } from "./libraries.js";

/** @import { StateBlock, StateCore, StateInline } from "./libraries.js" */

/** markdown-it drops what is nested deeper. */
export const MAX_NESTING = 40;
/** How far the end of a formula within a line is sought. */
const MAX_INLINE_FORMULA = 2000;

/** As in Pandoc, a lone `$` hugs its formula and is followed by no digit, so that prices stay prices. */
const INLINE_FORMULA =
  /^(?:\$\$(?<dollars>.+?)\$\$|\\\[(?<brackets>.+?)\\\]|\\\((?<parentheses>.+?)\\\)|\$(?<dollar>(?!\s)(?:\\.|[^$\\\n`])+?)(?<!\s)\$(?!\d))/s;

// Indentation is rarely meant as code, and `[1]: ...` is a footnote, which a reference would swallow.
export const parser = markdownit({ linkify: true, maxNesting: MAX_NESTING }).disable(["code", "reference"]);
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);
parser.block.ruler.before("table", "formula", blockFormula, { alt: ["paragraph", "list", "blockquote"] });
parser.inline.ruler.before("escape", "formula", inlineFormula);
parser.inline.ruler.before("emphasis", "product", product);
parser.core.ruler.after("block", "close_marks", closeMarks);

/** @param {StateBlock} state @param {number} first @param {number} end @param {boolean} isProbe */
function blockFormula(state, first, end, isProbe) {
  const line = (/** @type {number} */ at) =>
    state.src.slice(state.bMarks[at] + state.tShift[at], state.eMarks[at]).trimEnd();
  const closer = { $$: "$$", "\\[": "\\]" }[line(first).slice(0, 2)];
  if (!closer) return false;
  const lines = [line(first).slice(2)];
  let next = first + 1;
  while (!lines[lines.length - 1].includes(closer) && next < end && !state.isEmpty(next))
    lines.push(line(next++));
  const text = lines.join("\n");
  const isClosed = text.includes(closer) && text.indexOf(closer) === text.length - closer.length;
  const mayClose = state.env.growing && next === state.lineMax && !text.includes(closer);
  if (!isClosed && !mayClose) return false;
  if (isProbe) return true;
  const token = state.push(isClosed ? "display_formula" : "unclosed_formula", "", 0);
  Object.assign(token, { content: isClosed ? text.slice(0, -closer.length) : text, map: [first, next] });
  state.line = next;
  return true;
}

/** @param {StateInline} state @param {boolean} isProbe */
function inlineFormula(state, isProbe) {
  if (!"$\\".includes(state.src[state.pos])) return false;
  const found = INLINE_FORMULA.exec(
    state.src.slice(state.pos, Math.min(state.posMax, state.pos + MAX_INLINE_FORMULA)),
  );
  if (!found?.groups) return false;
  const { dollars, brackets, parentheses, dollar } = found.groups;
  const display = dollars ?? brackets;
  if (!isProbe)
    state.push(display ? "display_formula" : "formula", "", 0).content = display ?? parentheses ?? dollar;
  state.pos += found[0].length;
  return true;
}

/** In `2*3*4`, the stars multiply. @param {StateInline} state @param {boolean} isProbe */
function product(state, isProbe) {
  if (state.pos === 0 || !/^[\w)]\*[\w(]/.test(state.src.slice(state.pos - 1, state.pos + 2))) return false;
  if (!isProbe) state.pending += "*";
  state.pos += 1;
  return true;
}

/** Shows the end of a growing text as it will most likely be, and not with its marks. @param {StateCore} state */
function closeMarks({ tokens, env }) {
  const last = tokens.findLast(({ nesting }) => nesting === 0);
  if (!env.growing || last?.type !== "inline") return;
  const isOpen = (/** @type {string} */ mark) => last.content.split(mark).length % 2 === 0;
  if (isOpen("`")) last.content += "`";
  else {
    last.content = last.content
      .replace(/\[([^[\]]{1,200})\]\([^\s)]{0,2000}$/, "$1")
      .replace(/(?<!\*)\*$/, "");
    if (isOpen("**"))
      last.content = last.content.endsWith("**") ? last.content.slice(0, -2) : `${last.content}**`;
  }
}
