// Shows a row of pictures.

import { find, instantiate } from "./dom.js";
import * as pictures from "./pictures.js";

/** Leaves the list alone if it shows these already. @param {HTMLElement} list @param {string[]} ids */
export function showPictures(list, ids) {
  if ((list.dataset.ids ?? "") === ids.join()) return;
  list.dataset.ids = ids.join();
  list.replaceChildren(...ids.map(item));
}

/** @param {string} id @param {number} index */
function item(id, index) {
  const element = instantiate("#picture");
  const image = find("img", HTMLImageElement, element);
  element.dataset.id = id;
  image.alt = `Picture ${index + 1}`;
  find("button", HTMLElement, element).ariaLabel = `Remove picture ${index + 1}`;
  pictures.load(id).then((url) => {
    if (url) image.src = url;
    else image.alt += " is no longer in this browser";
  });
  return element;
}
