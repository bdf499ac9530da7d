// Shows a row of attachments.

import * as attachments from "./attachments.js";
import { find, instantiate } from "./dom.js";

/** Leaves the list alone if it shows these already. @param {HTMLElement} list @param {string[]} ids */
export function showAttachments(list, ids) {
  if ((list.dataset.ids ?? "") === ids.join()) return;
  list.dataset.ids = ids.join();
  list.replaceChildren(...ids.map(item));
}

/** @param {string} id @param {number} index */
function item(id, index) {
  const element = instantiate("#attachment");
  const label = find("span", HTMLElement, element);
  element.dataset.id = id;
  attachments.load(id).then((attachment) => {
    const name = typeof attachment === "object" ? attachment.name : `picture ${index + 1}`;
    find("button", HTMLElement, element).ariaLabel = `Remove ${name}`;
    if (typeof attachment === "string") {
      label.replaceWith(Object.assign(new Image(), { src: attachment, alt: `Picture ${index + 1}` }));
    } else label.textContent = attachment ? name : "This attachment is no longer in this browser";
  });
  return element;
}
