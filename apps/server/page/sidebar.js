// The list of conversations.

import * as conversations from "./conversations.js";
import { find, instantiate } from "./dom.js";

const sidebar = find("#sidebar", HTMLElement);

/** @param {string} current an id @param {(id: string) => void} remove */
export function showConversations(current, remove) {
  const rows = conversations.list().map(({ id, title }) => {
    const row = instantiate("#conversation");
    const link = find("a", HTMLAnchorElement, row);
    link.href = `#${id}`;
    if (title) link.text = title;
    if (id === current) link.ariaCurrent = "page";
    for (const button of row.querySelectorAll("button")) button.ariaLabel = `${button.title} ${link.text}`;
    find(".download", HTMLElement, row).addEventListener("click", () => conversations.download(id));
    find(".delete", HTMLElement, row).addEventListener("click", () => {
      if (confirm(`Delete “${link.text}”?`)) remove(id);
    });
    return row;
  });
  const list = find("#conversations", HTMLElement);
  const hadFocus = list.contains(document.activeElement);
  list.replaceChildren(...rows);
  if (hadFocus) find(list.querySelector("[aria-current]") ? "[aria-current]" : "#new", HTMLElement).focus();
}

sidebar.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a, #new")) sidebar.togglePopover(false);
});
