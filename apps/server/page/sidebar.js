// The list of conversations, and the search through them.

import * as conversations from "./conversations.js";
import { find, instantiate, setText } from "./dom.js";
import { download } from "./files.js";
import { turnInProgress } from "./writing.js";

/** How many rows are shown at first, and how many more at each request. */
const ROWS = 50;

const sidebar = find("#sidebar", HTMLElement);
const list = find("#conversations", HTMLElement);
const search = find("#search", HTMLInputElement);
const more = find("#more", HTMLElement);
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** Rows are kept, so that a redraw loses neither focus nor a click. @type {Map<string, HTMLElement>} */
let rows = new Map();
let [current, limit] = ["", ROWS];

/** @param {string} id of the one that is open */
export function showConversations(id = current) {
  current = id;
  const hadFocus = list.contains(document.activeElement);
  const [before, found] = [rows, conversations.list(search.value)];
  rows = new Map();
  for (const { id, title = "Unreadable conversation", updated } of found.slice(0, limit)) {
    const row = before.get(id) ?? makeRow(id);
    const link = find("a", HTMLAnchorElement, row);
    if (row.dataset.title !== title) {
      link.text = row.dataset.title = title;
      for (const button of row.querySelectorAll("button")) button.ariaLabel = `${button.title} ${title}`;
    }
    setText(find("time", HTMLElement, row), dated(new Date(updated)));
    link.ariaCurrent = id === current ? "page" : null;
    row.classList.toggle("answering", turnInProgress(id) !== undefined);
    rows.set(id, row);
  }
  more.hidden = found.length <= limit;
  setText(find("#found", HTMLElement), search.value.trim() ? `${found.length || "None"} found` : "");
  const wanted = [...rows.values()];
  const shown = [...list.children];
  if (wanted.length === shown.length && wanted.every((row, index) => row === shown[index])) return;
  list.replaceChildren(...wanted);
  if (hadFocus) find(list.querySelector("[aria-current]") ? "[aria-current]" : "#new", HTMLElement).focus();
}

/** @param {Date} date */
function dated(date) {
  if (!date.getTime()) return "";
  return date.toDateString() === new Date().toDateString()
    ? `Today, ${clock.format(date)}`
    : calendar.format(date);
}

/** @param {string} id */
function makeRow(id) {
  const row = instantiate("#conversation");
  const link = find("a", HTMLAnchorElement, row);
  link.href = `#${id}`;
  find(".rename", HTMLElement, row).addEventListener("click", () => {
    const title = prompt("Rename this conversation", link.text);
    if (title !== null) conversations.rename(id, title);
  });
  find(".download", HTMLElement, row).addEventListener("click", () => download(id));
  find(".delete", HTMLElement, row).addEventListener("click", () => {
    if (confirm(`Delete “${link.text}”?`)) conversations.remove(id);
  });
  return row;
}

search.addEventListener("input", () => {
  limit = ROWS;
  showConversations();
});

more.addEventListener("click", () => {
  limit += ROWS;
  showConversations();
  list.children[limit - ROWS]?.querySelector("a")?.focus();
});

sidebar.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a, #new, #import")) sidebar.togglePopover(false);
});
