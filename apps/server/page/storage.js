// JSON records in localStorage. What cannot be written stays in every tab's memory, and the user is told.

import { showNotice } from "./dom.js";
import { hear, tell } from "./tabs.js";

/** @type {Map<string, string>} */
const unsaved = new Map();
/** @type {(() => void)[]} */
const listeners = [];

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
 * @param {string} key @param {number} version
 * @returns {Record<string, unknown> | undefined}
 */
export function read(key, version) {
  try {
    const record = JSON.parse(rawText(key) ?? "{}");
    return record.version === version ? record : undefined;
  } catch {
    return undefined;
  }
}

/** @param {string} key @param {{ version: number } & Record<string, unknown>} record */
export function write(key, record) {
  unsaved.set(key, JSON.stringify(record));
  settle(key);
}

/** @param {string} key */
export function remove(key) {
  unsaved.delete(key);
  stored()?.removeItem(key);
  settle(key);
}

/** Calls the listener whenever any tab has changed any record. @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** Saves all that there is room for, and spreads the news of a change. @param {string} changedKey */
function settle(changedKey) {
  for (const [key, text] of unsaved) {
    try {
      localStorage.setItem(key, text);
      unsaved.delete(key);
    } catch {
      // The next change tries again.
    }
  }
  tell("unsaved", { key: changedKey, text: unsaved.get(changedKey) });
  changed();
}

function changed() {
  const warning =
    "Not saved: this browser's storage is full or turned off. " +
    "Delete old conversations, or download this one before you leave.";
  showNotice("#storage-notice", unsaved.size > 0 ? warning : "");
  for (const listener of listeners) listener();
}

hear("ask", () => {
  for (const [key, text] of unsaved) tell("unsaved", { key, text });
});

hear("unsaved", ({ key, text }) => {
  if (text === unsaved.get(key)) return;
  if (text === undefined) unsaved.delete(key);
  else unsaved.set(key, text);
  changed();
});

addEventListener("storage", ({ key, newValue }) => {
  if (key && unsaved.get(key) === newValue) unsaved.delete(key);
  changed();
});

// A page that the Back button restores has missed the events meanwhile.
addEventListener("pageshow", ({ persisted }) => persisted && changed());

addEventListener("beforeunload", (event) => {
  if (unsaved.size > 0) event.preventDefault();
});
