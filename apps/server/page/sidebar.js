// The list of conversations.

import * as conversations from "./conversations.js";
import { find, instantiate } from "./dom.js";
import { download } from "./files.js";
import { turnInProgress } from "./writing.js";

const sidebar = find("#sidebar", HTMLElement);
const list = find("#conversations", HTMLElement);

/** Rows are kept, so that a redraw loses neither focus nor a click. @type {Map<string, HTMLElement>} */
let rows = new Map();

/** @param {string} current an id */
export function showConversations(current) {
  const hadFocus = list.contains(document.activeElement);
  const before = rows;
  rows = new Map();
  for (const { id, title = "Unreadable conversation" } of conversations.list()) {
    const row = before.get(id) ?? makeRow(id);
    const link = find("a", HTMLAnchorElement, row);
    if (row.dataset.title !== title) {
      link.text = row.dataset.title = title;
      for (const button of row.querySelectorAll("button")) button.ariaLabel = `${button.title} ${title}`;
    }
    link.ariaCurrent = id === current ? "page" : null;
    row.classList.toggle("answering", turnInProgress(id) !== undefined);
    rows.set(id, row);
  }
  const wanted = [...rows.values()];
  const shown = [...list.children];
  if (wanted.length === shown.length && wanted.every((row, index) => row === shown[index])) return;
  list.replaceChildren(...wanted);
  if (hadFocus) find(list.querySelector("[aria-current]") ? "[aria-current]" : "#new", HTMLElement).focus();
}

/** @param {string} id */
function makeRow(id) {
  const row = instantiate("#conversation");
  const link = find("a", HTMLAnchorElement, row);
  link.href = `#${id}`;
  find(".download", HTMLElement, row).addEventListener("click", () => download(id));
  find(".delete", HTMLElement, row).addEventListener("click", () => {
    if (confirm(`Delete “${link.text}”?`)) conversations.remove(id);
  });
  return row;
}

sidebar.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a, #new, #import")) sidebar.togglePopover(false);
});
