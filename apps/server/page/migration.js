// Moves what version 1 of the page saved in localStorage. Its keys and records stay as they are.

import { local } from "./journal.js";
import { newId } from "./record.js";
import * as storage from "./storage.js";

const SETTINGS = "kvern.settings";

/** An old record is deleted only once its copy is safe. */
export function migrate() {
  const old = Object.entries(local() ?? {}).filter(
    ([key]) => key === SETTINGS || key.startsWith("kvern.conversation."),
  );
  for (const [key, text] of old) {
    const forget = () => local()?.getItem(key) === text && local()?.removeItem(key);
    // A tab that still shows the old page may have saved it again, after it was moved and continued.
    const isTaken = key !== SETTINGS && storage.isKnown(key) && storage.rawText(key) !== text;
    if (storage.writeText(isTaken ? `${key}_${newId()}` : key, text)) forget();
    else storage.flush().then((isSaved) => isSaved && forget());
  }
}
