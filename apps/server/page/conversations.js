// Saved conversations. Each is a record of its own, so that damage to one harms no other. What is not yet sent
// and its title are two more, so that typing in one tab never overwrites an answer from another.
//
// Storage is the only home of a conversation: a change loads it, alters it and saves it in one go.

import * as attachments from "./attachments.js";
import { areIds, attachmentsOf, isEdit, newId, parse, VERSION } from "./record.js";
import * as storage from "./storage.js";

/** @import { Content, Unsent } from "./record.js" */
/** @typedef {{ id: string } & Content} Conversation */

const RECORD = "kvern.conversation.";
const DRAFT = "kvern.draft.";
const TITLE = "kvern.title.";
const TITLE_LENGTH = 80;

/** Each record as it was last parsed, since every keystroke lists them all. */
const parsed = /** @type {Map<string, { text: string, content?: Content, words?: string }>} */ (new Map());

/** @returns {Conversation} */
export const create = () => ({ id: newId(), updated: 0, turns: [], leaf: null, draft: "", attached: [] });

/** The record as it is stored, even if it cannot be read. @param {string} id */
export const rawText = (id) => storage.rawText(RECORD + id) ?? storage.rawText(DRAFT + id);

/** Gives nothing if it is missing or cannot be read. @param {string} id @returns {Conversation | undefined} */
export function load(id) {
  const { draft, updated, attached, edit } = storage.read(DRAFT + id, VERSION) ?? {};
  const { title } = storage.read(TITLE + id, VERSION) ?? {};
  const rest = {
    id,
    title: typeof title === "string" ? title : undefined,
    draft: typeof draft === "string" ? draft : "",
    attached: areIds(attached) ? attached : [],
    edit: isEdit(edit) ? edit : undefined,
  };
  const record = storage.rawText(RECORD + id);
  if (record === undefined) {
    return hasUnsent(rest) ? { updated: Number(updated), turns: [], leaf: null, ...rest } : undefined;
  }
  if (parsed.get(id)?.text !== record) {
    try {
      parsed.set(id, { text: record, content: parse(JSON.parse(record)) });
    } catch {
      parsed.set(id, { text: record });
    }
  }
  const content = parsed.get(id)?.content;
  return content && { ...content, ...rest };
}

/** @param {Unsent} unsent */
const hasUnsent = ({ draft, attached, edit }) => Boolean(draft || attached.length > 0 || edit);

/** Saves its turns. @param {Conversation} conversation */
export function save({ id, updated, turns, leaf }) {
  const kept = turns.map((turn) => ({ ...turn, progress: undefined }));
  if (turns.length > 0) storage.write(RECORD + id, { version: VERSION, updated, leaf, turns: kept });
  else storage.remove(RECORD + id);
}

/** @param {string} id @param {Unsent} unsent */
export function saveUnsent(id, unsent) {
  const { draft, attached, edit } = unsent;
  if (hasUnsent(unsent))
    storage.write(DRAFT + id, { version: VERSION, updated: Date.now(), draft, attached, edit });
  else storage.remove(DRAFT + id);
}

/** @param {string} id @param {string | undefined} title which is empty for that of its first question */
export function rename(id, title) {
  if (title?.trim()) storage.write(TITLE + id, { version: VERSION, title: title.trim() });
  else storage.remove(TITLE + id);
}

/** Deletes it for good, whatever another tab is saving just now. @param {string} id */
export function remove(id) {
  const held = attachmentsOf(load(id) ?? create());
  parsed.delete(id);
  for (const prefix of [RECORD, DRAFT, TITLE]) storage.removeForGood(prefix + id);
  attachments.release(held);
}

/** Those that have every word of `query`, newest first. One that cannot be read is left as it is, and has no title. */
export function list(query = "") {
  const keys = storage.keys();
  const ids = [RECORD, DRAFT].flatMap((prefix) =>
    keys.filter((key) => key.startsWith(prefix)).map((key) => key.slice(prefix.length)),
  );
  const sought = query.toLowerCase().split(/\s+/).filter(Boolean);
  const entries = [...new Set(ids)].flatMap((id) => {
    const found = load(id);
    const isListed = sought.every((word) => found && mentions(found, word));
    return isListed ? { id, title: found && titleOf(found), updated: found?.updated ?? 0 } : [];
  });
  return entries.sort((a, b) => b.updated - a.updated || a.id.localeCompare(b.id));
}

/** In any of its branches. @param {Conversation} conversation @param {string} word in lower case */
function mentions({ id, title = "", draft, turns }, word) {
  const cached = parsed.get(id);
  if (cached)
    cached.words ??= turns
      .map(({ question, answer }) => `${question}\n${answer}`)
      .join("\n")
      .toLowerCase();
  return (
    `${title}\n${draft}`.toLowerCase().includes(word) || (turns.length > 0 && cached?.words?.includes(word))
  );
}

/** @param {Content} content */
function titleOf({ title, turns: [first], draft, edit }) {
  const opening = (first?.question ?? (draft || edit?.draft))?.trim() || "An attachment";
  return title ?? (first ? opening : `Draft: ${opening}`).slice(0, TITLE_LENGTH);
}
