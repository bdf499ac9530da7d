// Saved conversations. Each is a record of its own, so that damage to one harms no other. Its draft, all
// that is not yet sent, is a second record, so that typing in one tab never overwrites an answer from another.
//
// Storage is the only home of a conversation: a change loads it, alters it and saves it in one go.

import * as pictures from "./pictures.js";
import { areIds, newId, parse, picturesOf, VERSION } from "./record.js";
import * as storage from "./storage.js";
import { hear, tell } from "./tabs.js";

/** @import { Content, Unsent } from "./record.js" */
/** @typedef {{ id: string } & Content} Conversation */

const RECORD = "kvern.conversation.";
const DRAFT = "kvern.draft.";
const TITLE_LENGTH = 80;

/** Each record as it was last parsed, since every keystroke lists them all. */
const parsed = /** @type {Map<string, { text: string, content?: Content }>} */ (new Map());

/** @returns {Conversation} */
export const create = () => ({ id: newId(), updated: 0, turns: [], leaf: null, draft: "", attached: [] });

/** The record as it is stored, even if it cannot be read. @param {string} id */
export const rawText = (id) => storage.rawText(RECORD + id) ?? storage.rawText(DRAFT + id);

/** Gives nothing if it is missing or cannot be read. @param {string} id @returns {Conversation | undefined} */
export function load(id) {
  const { text, updated, attached: ids } = storage.read(DRAFT + id, VERSION) ?? {};
  const draft = typeof text === "string" ? text : "";
  const attached = areIds(ids) ? ids : [];
  const record = storage.rawText(RECORD + id);
  if (record === undefined) {
    const isEmpty = !draft && attached.length === 0;
    return isEmpty ? undefined : { id, updated: Number(updated), turns: [], leaf: null, draft, attached };
  }
  if (parsed.get(id)?.text !== record) {
    try {
      parsed.set(id, { text: record, content: parse(record) });
    } catch {
      parsed.set(id, { text: record });
    }
  }
  const content = parsed.get(id)?.content;
  return content && { ...content, id, draft, attached };
}

/** Saves all but the draft. @param {Conversation} conversation */
export function save({ id, updated, turns, leaf }) {
  if (turns.length > 0) storage.write(RECORD + id, { version: VERSION, updated, leaf, turns });
  else storage.remove(RECORD + id);
}

/** @param {string} id @param {Unsent} unsent */
export function saveDraft(id, { draft: text, attached }) {
  const record = { version: VERSION, updated: Date.now(), text, attached };
  if (text || attached.length > 0) storage.write(DRAFT + id, record);
  else storage.remove(DRAFT + id);
}

/** Deletes it for good: its id is never used again. @param {string} id */
export function remove(id) {
  const held = picturesOf(load(id) ?? create());
  erase(id);
  pictures.release(held);
  tell("deleted", id);
}

/** @param {string} id */
function erase(id) {
  parsed.delete(id);
  storage.remove(DRAFT + id);
  storage.remove(RECORD + id);
}

// This tab may have saved it again before the deletion reached its view of storage.
hear("deleted", erase);

/** Newest first. One that cannot be read is left as it is, and has no title. */
export function list() {
  const keys = storage.keys();
  const ids = [RECORD, DRAFT].flatMap((prefix) =>
    keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length)),
  );
  const entries = [...new Set(ids)].map((id) => {
    const found = load(id);
    return { id, title: found && titleOf(found), updated: found?.updated ?? 0 };
  });
  return entries.sort((a, b) => b.updated - a.updated || a.id.localeCompare(b.id));
}

/** @param {Content} content */
function titleOf({ turns: [first], draft }) {
  const opening = (first?.question ?? draft).trim() || "A picture";
  return (first ? opening : `Draft: ${opening}`).slice(0, TITLE_LENGTH);
}
