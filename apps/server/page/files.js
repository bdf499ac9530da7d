// Conversations as files: download and import.

import * as attachments from "./attachments.js";
import * as conversations from "./conversations.js";
import { messageOf } from "./errors.js";
import { attachmentsOf, isAttachment, newId, parse, VERSION } from "./record.js";
import { withProgress } from "./writing.js";

/** @import { Attachment, Content } from "./record.js" */

/** Saves a conversation to a file, as it is stored if it cannot be read. @param {string} id */
export async function download(id) {
  offer(`kvern-${id}.json`, [(await textOf(id)) ?? conversations.rawText(id) ?? ""]);
}

/** Saves them all to one file, in which one that cannot be read is a string. */
export async function downloadAll() {
  const parts = [`{"version":${VERSION},"conversations":[`];
  for (const [index, { id }] of conversations.list().entries()) {
    parts.push(
      index > 0 ? ",\n" : "\n",
      (await textOf(id)) ?? JSON.stringify(conversations.rawText(id) ?? ""),
    );
  }
  offer(`kvern-${new Date().toISOString().slice(0, 10)}.json`, [...parts, "\n]}\n"]);
}

/** @param {string} name @param {string[]} parts */
function offer(name, parts) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(parts, { type: "application/json" }));
  link.download = name;
  link.click();
  URL.revokeObjectURL(link.href);
}

/** A conversation with the data of its attachments. @param {string} id */
async function textOf(id) {
  const found = conversations.load(id);
  if (!found) return undefined;
  const content = withProgress(found);
  const entries = await Promise.all(
    attachmentsOf(content).map(async (it) => [it, await attachments.load(it)]),
  );
  const turns = content.turns.map((turn) => ({ ...turn, progress: undefined }));
  return JSON.stringify({
    version: VERSION,
    ...content,
    turns,
    id: undefined,
    attachments: Object.fromEntries(entries),
  });
}

/**
 * Adds those of the files' conversations that are not here already. Nothing is ever overwritten.
 * @param {File[]} files
 */
export async function importFiles(files) {
  const [contents, failures] = /** @type {[Content[], string[]]} */ ([[], []]);
  /** @param {string} name @param {() => Promise<unknown>} work */
  const attempt = (name, work) =>
    work().catch((error) => {
      const reason = error instanceof SyntaxError ? `it is not JSON (${error.message})` : messageOf(error);
      failures.push(`${name} was not imported: ${reason}.`);
    });
  for (const file of files) {
    await attempt(file.name, async () => {
      const whole = JSON.parse(await readText(file));
      if (!Array.isArray(whole?.conversations)) return contents.push(await unpack(whole));
      for (const [index, record] of whole.conversations.entries()) {
        await attempt(`Conversation ${index + 1} of ${file.name}`, async () =>
          contents.push(await unpack(record)),
        );
      }
    });
  }
  return { ids: add(contents), failures };
}

/** Saves its attachments, if all is sound. One that was lost before the download has no data. @param {any} record */
async function unpack(record) {
  const content = parse(record);
  const given = new Map(Object.entries(record.attachments ?? {}));
  /** @type {Map<string, Attachment>} */
  const sound = new Map();
  for (const id of attachmentsOf(content).filter((it) => given.has(it))) {
    const attachment = given.get(id);
    if (!isAttachment(attachment)) throw new Error(`attachment ${id} is neither a picture nor a text`);
    const isSame = JSON.stringify((await attachments.load(id)) ?? attachment) === JSON.stringify(attachment);
    if (!isSame) throw new Error(`another attachment here has the id ${id}`);
    sound.set(id, attachment);
  }
  for (const [id, attachment] of sound) await attachments.save(id, attachment);
  return content;
}

/** Gives the id of each. @param {Content[]} contents */
function add(contents) {
  /** @param {Content} content */
  const signature = ({ turns, title, draft, attached, edit }) =>
    JSON.stringify([turns, title, draft, attached, edit]);
  const saved = conversations.list().flatMap(({ id }) => conversations.load(id) ?? []);
  const known = new Map(saved.map((conversation) => [signature(conversation), conversation.id]));
  return contents.map((content) => {
    const same = known.get(signature(content));
    if (same) return same;
    const id = newId();
    known.set(signature(content), id);
    conversations.save({ ...content, id });
    conversations.saveUnsent(id, content);
    conversations.rename(id, content.title);
    return id;
  });
}

/** @param {File} file */
export async function readText(file) {
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new Error("it is not UTF-8 text", { cause });
  }
}
