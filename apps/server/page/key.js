// The API key. It lasts as long as the tab, since other programs may later serve from the same port.

import { find } from "./dom.js";

const NAME = "kvern.key";
const dialog = find("#key", HTMLDialogElement);
const input = find("input", HTMLInputElement, dialog);

let key = "";
try {
  key = sessionStorage.getItem(NAME) ?? "";
} catch {
  // With storage turned off, each visit asks again.
}

/** @returns {Record<string, string>} */
export const authorization = () => (key ? { Authorization: `Bearer ${key}` } : {});

/** Returns whether the user gave one. */
export async function askForKey() {
  const reason = key ? "That key was refused." : "Enter the key that it was started with.";
  find("#key-reason", HTMLElement).textContent = reason;
  input.value = dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  if (dialog.returnValue !== "use") return false;
  key = input.value.trim();
  try {
    sessionStorage.setItem(NAME, key);
  } catch {
    // As above.
  }
  return true;
}
