// Changes on their way to IndexedDB. That is written in the background, which a closing tab would cut short,
// so each change is first noted in localStorage, which is written at once.

/**
 * A record's state. Of two with one key, that with the higher stamp counts. A deleted one has no text.
 * @typedef {{ key: string, stamp: number, text: string | null }} Entry
 */

const PREFIX = "kvern.journal.";

/** Nothing, if the browser refuses it. */
export function local() {
  try {
    return localStorage;
  } catch {
    return undefined;
  }
}

/** Returns whether there was room. @param {Entry} entry */
export function note(entry) {
  try {
    localStorage.setItem(PREFIX + entry.key, JSON.stringify(entry));
    return true;
  } catch {
    return false;
  }
}

/** @param {string} name @returns {Entry | undefined} */
function read(name) {
  try {
    const entry = JSON.parse(local()?.getItem(name) ?? "");
    return name === PREFIX + entry.key && Number.isFinite(entry.stamp) ? entry : undefined;
  } catch {
    return undefined;
  }
}

export const entries = () =>
  Object.keys(local() ?? {})
    .filter((name) => name.startsWith(PREFIX))
    .flatMap((name) => read(name) ?? []);

/** Strikes out an entry that is saved, unless a later one has taken its place. @param {Entry} entry */
export function strike({ key, stamp }) {
  if ((read(PREFIX + key)?.stamp ?? Infinity) <= stamp) local()?.removeItem(PREFIX + key);
}
