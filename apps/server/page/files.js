// Conversations as files: download and import.

import * as conversations from "./conversations.js";
import { newId, parse, VERSION } from "./record.js";
import { withProgress } from "./writing.js";

/** Saves a conversation to a file, as it is stored if it cannot be read. @param {string} id */
export function download(id) {
  const found = conversations.load(id);
  const text = found
    ? JSON.stringify({ version: VERSION, ...withProgress(found), id: undefined })
    : (conversations.rawText(id) ?? "");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `kvern-${id}.json`;
  link.click();
  URL.revokeObjectURL(link.href);
}

/**
 * Adds a file's conversation unless it is here already, and gives its id. Nothing is ever overwritten.
 * Throws an error that says what is wrong with the file.
 * @param {File} file
 */
export async function importFile(file) {
  const content = parse(decode(await file.arrayBuffer()));
  const turns = JSON.stringify(content.turns);
  const same = conversations.list().find(({ id }) => {
    const saved = conversations.load(id);
    return saved && JSON.stringify(saved.turns) === turns && saved.draft.includes(content.draft);
  });
  if (same) return same.id;
  const id = newId();
  conversations.save({ ...content, id });
  conversations.saveDraft(id, content.draft);
  return id;
}

/** @param {ArrayBuffer} bytes */
function decode(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new Error("it is not UTF-8 text", { cause });
  }
}
