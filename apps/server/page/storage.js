// Versioned records in localStorage. What cannot be written stays in memory, and the user is told.

import { find } from "./dom.js";

const VERSION = 1;

/** @type {Map<string, string>} */
const unsaved = new Map();

/** Empty if the browser refuses storage. Writing then fails too, and says so. */
function stored() {
  try {
    return localStorage;
  } catch {
    return undefined;
  }
}

export const keys = () => [...new Set([...Object.keys(stored() ?? {}), ...unsaved.keys()])];

/** @param {string} key */
export const rawText = (key) => unsaved.get(key) ?? stored()?.getItem(key) ?? undefined;

/**
 * A record's fields, unless it is missing, damaged or of another version.
 * @param {string} key
 * @returns {Record<string, unknown> | undefined}
 */
export function read(key) {
  try {
    const { version, ...fields } = JSON.parse(rawText(key) ?? "{}");
    return version === VERSION ? fields : undefined;
  } catch {
    return undefined;
  }
}

/** @param {string} key @param {object} fields */
export function write(key, fields) {
  unsaved.set(key, JSON.stringify({ version: VERSION, ...fields }));
  flush();
}

/** @param {string} key */
export function remove(key) {
  unsaved.delete(key);
  stored()?.removeItem(key);
  flush();
}

/** @param {string} text */
export function warn(text) {
  find("#storage-notice", HTMLElement).textContent = text;
}

function flush() {
  warn("");
  for (const [key, text] of unsaved) {
    try {
      localStorage.setItem(key, text);
      unsaved.delete(key);
    } catch {
      warn(
        "Not saved: this browser's storage is full or turned off. " +
          "Delete old conversations, or download this one before you leave.",
      );
    }
  }
}

addEventListener("beforeunload", (event) => {
  if (unsaved.size > 0) event.preventDefault();
});
