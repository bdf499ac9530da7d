// Pictures and text files. They are read only when they are needed, and conversations hold their ids.

import { transact } from "./database.js";
import { showNotice } from "./dom.js";
import * as storage from "./storage.js";

/** @import { Attachment } from "./record.js" */

/** Those that the browser would not save. @type {Map<string, Attachment>} */
const unsaved = new Map();

/** Gives nothing if it is lost. @param {string} id @returns {Promise<Attachment | undefined>} */
export async function load(id) {
  return (
    unsaved.get(id) ?? transact("attachments", "readonly", (store) => store.get(id)).catch(() => undefined)
  );
}

/** @param {string} id @param {Attachment} attachment */
export async function save(id, attachment) {
  try {
    await transact("attachments", "readwrite", (store) => store.put(attachment, id));
    unsaved.delete(id);
  } catch {
    unsaved.set(id, attachment);
  }
  warn();
}

/** Deletes those of these that no record holds any more. @param {string[]} ids */
export async function release(ids) {
  // Two turns can share one, and so can two conversations.
  const isHeld = (/** @type {string} */ id) =>
    storage.keys().some((key) => storage.rawText(key)?.includes(id));
  const free = ids.filter((id) => !isHeld(id));
  for (const id of free) unsaved.delete(id);
  await Promise.allSettled(
    free.map((id) => transact("attachments", "readwrite", (store) => store.delete(id))),
  );
  // There may be room now.
  for (const [id, attachment] of [...unsaved]) await save(id, attachment);
  warn();
}

function warn() {
  const warning =
    "An attachment is not saved: this browser's storage is full or turned off. " +
    "Download its conversation before you leave.";
  showNotice("#attachments-notice", unsaved.size > 0 ? warning : "");
}

addEventListener("beforeunload", (event) => {
  if (unsaved.size > 0) event.preventDefault();
});
