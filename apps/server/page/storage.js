// JSON records in IndexedDB. Every tab has them all in memory, and tells the others what it changes. So what
// cannot be written is still there while any tab is, and the user is told.

import { transact } from "./database.js";
import { showNotice } from "./dom.js";
import * as journal from "./journal.js";
import { hear, tell } from "./tabs.js";

/** @import { Entry } from "./journal.js" */

/** The stamp of a deletion that no crossing change can undo. */
const FOR_GOOD = Number.MAX_SAFE_INTEGER;

/** @type {Map<string, Entry>} */
const records = new Map();
/** The keys that IndexedDB is behind on, and whether the journal has each. @type {Map<string, boolean>} */
const pending = new Map();
/** @type {(() => void)[]} */
const listeners = [];
let flushing = Promise.resolve(true);
let [isFlushDue, isChangeDue, hasFailed] = [false, false, false];

export const keys = () => [...records.values()].filter(({ text }) => text !== null).map(({ key }) => key);

/** @param {string} key */
export const rawText = (key) => records.get(key)?.text ?? undefined;

/** Whether there is such a record, or was. @param {string} key */
export const isKnown = (key) => records.has(key);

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
export const write = (key, record) => writeText(key, JSON.stringify(record));

/** @param {string} key */
export const remove = (key) => rawText(key) !== undefined && writeText(key, null);

/** @param {string} key which is never used again */
export const removeForGood = (key) => writeText(key, null, FOR_GOOD);

/** Returns whether it would now outlast the tab. @param {string} key @param {string | null} text */
export function writeText(key, text, stamp = Math.max(Date.now(), (records.get(key)?.stamp ?? 0) + 1)) {
  const entry = { key, text, stamp: Math.min(stamp, FOR_GOOD) };
  if (!take(entry)) return false;
  const isNoted = journal.note(entry);
  pending.set(key, isNoted);
  tell("record", { entry, isAtRisk: !isNoted });
  flush();
  return isNoted;
}

/** Calls the listener soon after any tab has changed any record. @param {() => void} listener */
export function onChange(listener) {
  listeners.push(listener);
}

/** Returns whether IndexedDB then has all that was written so far. */
export function flush() {
  if (!isFlushDue) flushing = flushing.then(savePending);
  isFlushDue = true;
  return flushing;
}

async function savePending() {
  isFlushDue = false;
  const entries = [...pending.keys()].flatMap((key) => records.get(key) ?? []);
  // A full database still takes a deletion, which may make room for the rest.
  const deletions = entries.filter(({ text }) => text === null);
  hasFailed = !(await save(entries)) && !((await save(deletions)) && (await save(entries)));
  warn();
  return !hasFailed;
}

/** @param {Entry[]} entries */
async function save(entries) {
  const put = (/** @type {IDBObjectStore} */ store, /** @type {Entry} */ entry) => {
    const old = store.get(entry.key);
    old.onsuccess = () => entry.stamp >= (old.result?.stamp ?? 0) && store.put(entry);
  };
  try {
    await transact("records", "readwrite", (store) => void entries.map((entry) => put(store, entry)));
  } catch {
    return false;
  }
  for (const entry of entries) {
    journal.strike(entry);
    if (records.get(entry.key) === entry) pending.delete(entry.key);
  }
  return true;
}

/** Returns whether it is news. @param {Entry} entry */
function take(entry) {
  if (entry.stamp <= (records.get(entry.key)?.stamp ?? 0)) return false;
  records.set(entry.key, entry);
  if (!isChangeDue) queueMicrotask(changed);
  isChangeDue = true;
  return true;
}

function changed() {
  isChangeDue = false;
  for (const listener of listeners) listener();
}

const isAtRisk = () => [...pending].some(([key, isNoted]) => !isNoted && rawText(key) !== undefined);

function warn() {
  const warning =
    "Not saved: this browser's storage is full or turned off. " +
    "Delete old conversations, or download this one before you leave.";
  showNotice("#storage-notice", hasFailed && isAtRisk() ? warning : "");
}

async function load() {
  // In this order, since an entry leaves the journal only once the database has it.
  for (const entry of journal.entries()) if (take(entry)) pending.set(entry.key, true);
  const saved = await transact("records", "readonly", (store) => store.getAll()).catch(() => undefined);
  for (const entry of saved ?? []) take(entry);
  if (pending.size > 0) flush();
}

hear("record", ({ entry, isAtRisk }) => {
  if (!take(entry)) return;
  // The tab that made it may be closed before there is room.
  if (isAtRisk) pending.set(entry.key, false);
  else pending.delete(entry.key);
  if (pending.size > 0 || hasFailed) flush();
});

hear("ask", () => {
  for (const [key, isNoted] of pending) {
    const entry = records.get(key);
    if (entry) tell("record", { entry, isAtRisk: !isNoted });
  }
});

// A page that the Back button restores has missed the messages meanwhile.
addEventListener("pageshow", ({ persisted }) => persisted && load());

addEventListener("beforeunload", (event) => {
  if (isAtRisk()) event.preventDefault();
});

await load();
