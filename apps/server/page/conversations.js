// Saved conversations. Each is a record of its own, so that neither damage nor another tab harms the rest.

import * as storage from "./storage.js";

/** @typedef {{ question: string, reasoning: string, answer: string, note: string }} Turn */
/** @typedef {{ id: string, turns: Turn[] }} Conversation */

const PREFIX = "kvern.conversation.";
const TITLE_LENGTH = 80;

/** @param {string} id */
export const keyOf = (id) => PREFIX + id;

/** @returns {Conversation} */
export function create() {
  // Not randomUUID, which a page that is served over plain HTTP to a phone lacks.
  return { id: crypto.getRandomValues(new BigUint64Array(1))[0].toString(36), turns: [] };
}

/** @param {Conversation} conversation */
export function save({ id, turns }) {
  if (turns.length > 0) storage.write(keyOf(id), { updated: Date.now(), turns });
  else remove(id);
}

/** @param {string} id */
export function remove(id) {
  storage.remove(keyOf(id));
}

/** @param {string} id @returns {Conversation & { updated: number } | undefined} */
export function load(id) {
  const { updated, turns } = storage.read(keyOf(id)) ?? {};
  const isSound =
    typeof updated === "number" && Array.isArray(turns) && turns.length > 0 && turns.every(isTurn);
  return isSound ? { id, updated, turns } : undefined;
}

/** Newest first. One that cannot be read is left as it is, and has no title. */
export function list() {
  const ids = storage.keys().flatMap((key) => (key.startsWith(PREFIX) ? key.slice(PREFIX.length) : []));
  const entries = ids.map((id) => {
    const found = load(id);
    return { id, title: found?.turns[0].question.slice(0, TITLE_LENGTH), updated: found?.updated ?? 0 };
  });
  return entries.sort((a, b) => b.updated - a.updated);
}

/** Saves a conversation's record to a file, even if it is damaged. @param {string} id */
export function download(id) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([storage.rawText(keyOf(id)) ?? ""], { type: "application/json" }));
  link.download = `kvern-${id}.json`;
  link.click();
  URL.revokeObjectURL(link.href);
}

/** @param {Partial<Turn> | null} turn */
const isTurn = (turn) =>
  [turn?.question, turn?.reasoning, turn?.answer, turn?.note].every((text) => typeof text === "string");
