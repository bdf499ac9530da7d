// From Markdown to trees of elements. A model's text is only ever their text, or the target of a link.

import { MAX_NESTING, parser } from "./dialect.js";
import { branch } from "./dom.js";
import { common, createLowlight, temml } from "./libraries.js";

/** @import { Branch, Tree } from "./dom.js" */
/** @import { Token } from "./libraries.js" */

/** Longer code is not coloured, and a longer formula stays as it was written. */
const MAX_CODE = 30_000;
const MAX_FORMULA = 5000;
/** The page's own headings come first. */
const TAGS = /** @type {Record<string, string>} */ ({
  h1: "h3",
  h2: "h4",
  h3: "h5",
  h4: "h6",
  h5: "h6",
  s: "del",
});

const lowlight = createLowlight(common);

/**
 * The blocks of a text, each with the line that it starts on.
 * @param {string} text @param {boolean} growing whether more may follow
 * @returns {{ tree: Tree, start: number }[]}
 */
export function parseBlocks(text, growing) {
  const tokens = parser.parse(text, { growing });
  const isTooDeep = (/** @type {Token} */ { level, children }) =>
    level >= MAX_NESTING - 1 || children?.some(isTooDeep);
  if (tokens.some(isTooDeep)) return [{ tree: branch("p", [text]), start: 0 }];
  const starts = tokens
    .filter(({ level, nesting }) => level === 0 && nesting >= 0)
    .map(({ map }) => map?.[0] ?? 0);
  return nest(tokens).map((tree, index) => ({ tree, start: starts[index] }));
}

/** @param {Token[]} tokens @returns {Tree[]} */
function nest(tokens) {
  const open = [branch("", [])];
  for (const token of tokens) {
    if (token.nesting > 0) open.push(opened(token));
    else {
      const trees = token.nesting < 0 ? [closed(/** @type {Branch} */ (open.pop()))] : leaves(token);
      for (const tree of trees) open[open.length - 1].children.push(tree);
    }
  }
  return open[0].children;
}

/** @param {Token} token */
function opened(token) {
  const tag = TAGS[token.tag] ?? token.tag;
  if (tag === "a") return link(String(token.attrGet("href")), []);
  if (tag === "ol") return branch(tag, [], { start: String(token.attrGet("start") ?? 1) });
  const alignment = /center|right/.exec(String(token.attrGet("style")));
  return branch(tag, [], alignment ? { class: alignment[0] } : {});
}

/** @param {Branch} tree */
function closed(tree) {
  // What scrolls must be in reach of the keyboard.
  if (tree.tag === "table") return branch("div", [tree], { class: "table", tabindex: "0" });
  const [first] = tree.children;
  const words = tree.tag === "li" && typeof first === "object" ? first.children : [];
  const box = typeof words[0] === "string" ? /^\[([ xX])\] (.*)/s.exec(words[0]) : null;
  if (!box) return tree;
  const state = /** @type {Record<string, string>} */ (
    box[1] === " " ? { "aria-label": "To do" } : { "aria-label": "Done", checked: "" }
  );
  words.splice(0, 1, branch("input", [], { type: "checkbox", disabled: "", ...state }), box[2]);
  return branch("li", tree.children, { class: "task" });
}

/** @param {Token} token @returns {Tree[]} */
function leaves(token) {
  const { type, content, children } = token;
  switch (type) {
    case "inline":
      return nest(children ?? []);
    case "softbreak":
    case "hardbreak":
      return ["\n"];
    case "hr":
      return [branch("hr", [])];
    case "code_inline":
      return [branch("code", [content])];
    case "fence":
      return [code(token.info.trim().split(/\s/)[0], content.replace(/\n$/, ""))];
    // To show it would tell its host what the model wrote.
    case "image":
      return [link(String(token.attrGet("src")), [content || "Picture"])];
    case "formula":
    case "display_formula":
      return [formula(content, type === "display_formula")];
    case "unclosed_formula":
      return [branch("p", [content])];
    default:
      return content ? [content] : [];
  }
}

/** @param {string} href @param {Tree[]} children */
const link = (href, children) => branch("a", children, { href, target: "_blank", rel: "noreferrer" });

/** @param {string} language @param {string} text */
function code(language, text) {
  const isColoured = text.length <= MAX_CODE && lowlight.registered(language);
  const spans = isColoured ? lowlight.highlight(language, text).children.map(coloured) : [text];
  const button = branch("button", ["Copy"], { type: "button", class: "copy", "aria-label": "Copy code" });
  return branch("figure", [
    branch("figcaption", [language, button]),
    branch("pre", [branch("code", spans)], { tabindex: "0" }),
  ]);
}

/** @param {ReturnType<typeof lowlight.highlight>["children"][number]} node @returns {Tree} */
function coloured(node) {
  if (node.type !== "element") return "value" in node ? node.value : "";
  return branch("span", node.children.map(coloured), { class: [node.properties.className].flat().join(" ") });
}

/** @param {string} tex @param {boolean} displayMode @returns {Branch} */
function formula(tex, displayMode) {
  const fill = (/** @type {HTMLElement} */ element) => {
    try {
      if (tex.length > MAX_FORMULA) throw new RangeError();
      temml.render(tex, element, { displayMode, throwOnError: true, maxSize: [20, 300] });
      // A label would be an id among the page's own, and a reference a link to one.
      for (const node of element.querySelectorAll("[id], [href]")) {
        for (const name of ["id", "href"]) node.removeAttribute(name);
      }
    } catch {
      element.replaceChildren(Object.assign(document.createElement("code"), { textContent: tex }));
    }
  };
  return {
    ...branch("span", [], { class: displayMode ? "formula display" : "formula", "data-tex": tex }),
    fill,
  };
}
