// Finds and builds elements. Text only ever becomes text nodes, so nothing here parses markup.

/**
 * One with `fill` makes its own children, which it does again only when its attributes change.
 * @typedef {{ tag: string, attributes: Record<string, string>, children: Tree[], fill?: (element: HTMLElement) => void }} Branch
 */
/** @typedef {string | Branch} Tree */

/** @type {(tag: string, children: Tree[], attributes?: Record<string, string>) => Branch} */
export const branch = (tag, children, attributes = {}) => ({ tag, attributes, children });

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} within
 */
export function find(selector, type, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} at ${selector}`);
  return found;
}

/** @param {string} selector of a template */
export const instantiate = (selector) =>
  find("*", HTMLElement, document.importNode(find(selector, HTMLTemplateElement).content, true));

/** Leaves equal text alone, which keeps its selection. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} selector @param {string} text which is empty to hide the notice */
export function showNotice(selector, text) {
  setText(find(selector, HTMLElement), text);
}

/** Tells a screen reader. @param {string} text */
export function announce(text) {
  find("#announcer", HTMLElement).textContent = text;
}

/**
 * Makes the children of `parent`, after the first `kept`, match `trees`. It changes only what differs, so
 * that selection, focus and scrolling survive as an answer grows.
 * @param {Node} parent
 * @param {Tree[]} trees
 */
export function patch(parent, trees, kept = 0) {
  /** @type {ChildNode | null} */
  let next = parent.childNodes[kept] ?? null;
  for (const tree of trees) {
    if (next && update(next, tree)) next = next.nextSibling;
    else {
      removeFrom(next);
      next = null;
      parent.appendChild(build(tree));
    }
  }
  removeFrom(next);
}

/** Returns whether the node could be made to match. @param {Node} node @param {Tree} tree */
function update(node, tree) {
  if (typeof tree === "string") {
    if (!(node instanceof Text)) return false;
    if (!tree.startsWith(node.data)) node.data = tree;
    else if (tree.length > node.length) node.appendData(tree.slice(node.length));
    return true;
  }
  if (!(node instanceof HTMLElement) || node.localName !== tree.tag) return false;
  if (node.getAttributeNames().some((name) => !(name in tree.attributes))) return false;
  const changes = Object.entries(tree.attributes).filter(
    ([name, value]) => node.getAttribute(name) !== value,
  );
  for (const [name, value] of changes) node.setAttribute(name, value);
  if (!tree.fill) patch(node, tree.children);
  else if (changes.length > 0) tree.fill(node);
  return true;
}

/** @param {Tree} tree */
function build(tree) {
  const node = typeof tree === "string" ? new Text() : document.createElement(tree.tag);
  update(node, tree);
  return node;
}

/** @param {ChildNode | null} node */
function removeFrom(node) {
  while (node?.nextSibling) node.nextSibling.remove();
  node?.remove();
}
