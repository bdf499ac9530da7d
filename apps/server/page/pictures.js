// Pictures, as data URLs in IndexedDB, since a few would fill localStorage. Conversations hold their ids.

import { showNotice } from "./dom.js";
import * as storage from "./storage.js";

const STORE = "pictures";

/** Those that the browser would not save. @type {Map<string, string>} */
const unsaved = new Map();
/** @type {Promise<IDBDatabase> | undefined} */
let database;

/** @returns {Promise<IDBDatabase>} */
function connect() {
  return new Promise((resolve, reject) => {
    const request = indexedDB.open("kvern.pictures", 1);
    request.onupgradeneeded = () => request.result.createObjectStore(STORE);
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/**
 * Makes one request, and gives its result once that is safely written.
 * @param {IDBTransactionMode} mode @param {(store: IDBObjectStore) => IDBRequest} ask
 * @returns {Promise<string | undefined>}
 */
async function transact(mode, ask) {
  database ??= connect();
  const transaction = (await database).transaction(STORE, mode);
  const request = ask(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/** Gives nothing if it is lost. @param {string} id */
export async function load(id) {
  return unsaved.get(id) ?? transact("readonly", (store) => store.get(id)).catch(() => undefined);
}

/** @param {string} id @param {string} url */
export async function save(id, url) {
  await transact("readwrite", (store) => store.put(url, id)).catch(() => unsaved.set(id, url));
  warn();
}

/** Deletes those of these that no record holds any more. @param {string[]} ids */
export async function release(ids) {
  // An imported conversation can share a picture with another.
  const isHeld = (/** @type {string} */ id) =>
    storage.keys().some((key) => storage.rawText(key)?.includes(id));
  const free = ids.filter((id) => !isHeld(id));
  for (const id of free) unsaved.delete(id);
  warn();
  await Promise.allSettled(free.map((id) => transact("readwrite", (store) => store.delete(id))));
}

function warn() {
  const warning =
    "A picture is not saved: this browser's storage is full or turned off. " +
    "Download its conversation before you leave.";
  showNotice("#pictures-notice", unsaved.size > 0 ? warning : "");
}

addEventListener("beforeunload", (event) => {
  if (unsaved.size > 0) event.preventDefault();
});
