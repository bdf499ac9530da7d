// Conversations as files: download and import.

import * as conversations from "./conversations.js";
import * as pictures from "./pictures.js";
import { isPicture, newId, parse, picturesOf, VERSION } from "./record.js";
import { withProgress } from "./writing.js";

/** Saves a conversation to a file, as it is stored if it cannot be read. @param {string} id */
export async function download(id) {
  const found = conversations.load(id);
  const text = found ? await whole(withProgress(found)) : (conversations.rawText(id) ?? "");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  link.download = `kvern-${id}.json`;
  link.click();
  URL.revokeObjectURL(link.href);
}

/** A conversation with the data of its pictures. @param {import("./record.js").Content} content */
async function whole(content) {
  const entries = await Promise.all(picturesOf(content).map(async (id) => [id, await pictures.load(id)]));
  return JSON.stringify({
    version: VERSION,
    ...content,
    id: undefined,
    pictures: Object.fromEntries(entries),
  });
}

/**
 * Adds a file's conversation unless it is here already, and gives its id. Nothing is ever overwritten.
 * Throws an error that says what is wrong with the file.
 * @param {File} file
 */
export async function importFile(file) {
  const text = decode(await file.arrayBuffer());
  const content = parse(text);
  await importPictures(picturesOf(content), new Map(Object.entries(JSON.parse(text).pictures ?? {})));
  const turns = JSON.stringify(content.turns);
  const same = conversations.list().find(({ id }) => {
    const saved = conversations.load(id);
    const hasDraft =
      saved?.draft.includes(content.draft) && content.attached.every((it) => saved.attached.includes(it));
    return hasDraft && JSON.stringify(saved?.turns) === turns;
  });
  if (same) return same.id;
  const id = newId();
  conversations.save({ ...content, id });
  conversations.saveDraft(id, content);
  return id;
}

/**
 * Saves none unless all are sound. One that was lost before the download has no data.
 * @param {string[]} ids @param {Map<string, unknown>} urls
 */
async function importPictures(ids, urls) {
  const sound = new Map();
  for (const id of ids.filter((it) => urls.has(it))) {
    const url = urls.get(id);
    if (!isPicture(url)) throw new Error(`picture ${id} is not the data of a picture`);
    if (((await pictures.load(id)) ?? url) !== url) throw new Error(`another picture here has the id ${id}`);
    sound.set(id, url);
  }
  for (const [id, url] of sound) await pictures.save(id, url);
}

/** @param {ArrayBuffer} bytes */
function decode(bytes) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new Error("it is not UTF-8 text", { cause });
  }
}
