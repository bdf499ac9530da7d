// The form in which a conversation is saved and downloaded.
//
// Version 2 is a tree of turns, oldest first. Turns with one parent are alternatives, and `leaf` is the last
// turn of the branch that is shown. Version 1 was a single branch, with no ids. Attachments are named by ids,
// and only a download holds their data.

/** @typedef {{ question: string, reasoning: string, answer: string, note: string }} Texts */
/**
 * `tokens` is how much of the context it and the turns before it took. `progress` is never saved.
 * @typedef {{ id: string, parent: string | null, attached: string[], tokens?: number, progress?: Progress } & Texts} Turn
 */
/** @typedef {{ text: string, share?: number }} Progress */
/** @typedef {{ draft: string, attached: string[] }} Typed */
/** What is not yet sent: a new question, and one to take a turn's place. @typedef {Typed & { edit?: Typed & { turn: string } }} Unsent */
/** @typedef {{ updated: number, turns: Turn[], leaf: string | null, title?: string } & Unsent} Content */
/** A picture's data URL, or a text file. @typedef {string | { name: string, text: string }} Attachment */

export const VERSION = 2;

/**
 * Reads either version. Throws an error that says what is wrong.
 * @param {any} record
 * @returns {Content}
 */
export function parse(record) {
  if (record?.version === undefined) throw new Error("it is not a conversation from this page");
  if (![1, VERSION].includes(record.version)) {
    throw new Error(
      `this page reads versions 1 to ${VERSION}, not version ${JSON.stringify(record.version)}`,
    );
  }
  if (!Number.isFinite(record.updated)) throw new Error("“updated” is not a number");
  if (!Array.isArray(record.turns)) throw new Error("“turns” is not a list");

  const {
    updated,
    turns,
    leaf,
    title,
    draft = "",
    attached = [],
    edit,
  } = record.version === 1 ? upgrade(record) : record;
  /** @type {Map<string, Turn>} */
  const known = new Map();
  for (const turn of turns) {
    const place = `turn ${known.size + 1}`;
    for (const name of ["id", "question", "reasoning", "answer", "note"]) {
      if (typeof turn?.[name] !== "string") throw new Error(`${place} has no text for “${name}”`);
    }
    const { id, parent, question, reasoning, answer, note, attached = [], tokens } = turn;
    if (!areIds(attached)) throw new Error(`the attachments of ${place} are not a list of ids`);
    if (known.has(id)) throw new Error(`${place} has the id of an earlier turn`);
    // This also rules out cycles.
    if (parent !== null && !known.has(parent)) throw new Error(`the parent of ${place} is no earlier turn`);
    known.set(id, {
      id,
      parent,
      question,
      reasoning,
      answer,
      note,
      attached,
      tokens: Number.isInteger(tokens) ? tokens : undefined,
    });
  }
  if (typeof draft !== "string") throw new Error("“draft” is not text");
  if (!areIds(attached)) throw new Error("“attached” is not a list of ids");
  if (edit !== undefined && !isEdit(edit)) throw new Error("“edit” is not an unsent question");
  if (title !== undefined && typeof title !== "string") throw new Error("“title” is not text");
  if (known.size === 0 && !draft && attached.length === 0) throw new Error("it is empty");
  if (known.size > 0 && !known.has(leaf)) throw new Error("“leaf” names no turn");
  return {
    updated,
    turns: [...known.values()],
    leaf: known.size > 0 ? leaf : null,
    title,
    draft,
    attached,
    edit,
  };
}

/** @param {unknown} value @returns {value is string[]} */
export const areIds = (value) =>
  Array.isArray(value) && value.every((id) => typeof id === "string" && /^\w+$/.test(id));

/** Whether it is a picture's own data, and no address to fetch. @param {unknown} url @returns {url is string} */
export const isPicture = (url) =>
  typeof url === "string" && /^data:image\/(png|jpeg|webp|gif|bmp);base64,/.test(url);

/** @param {any} value @returns {value is Attachment} */
export const isAttachment = (value) =>
  isPicture(value) || (typeof value?.name === "string" && typeof value.text === "string");

/** @param {any} value @returns {value is Unsent["edit"]} */
export const isEdit = (value) =>
  typeof value?.turn === "string" && typeof value.draft === "string" && areIds(value.attached);

/** The ids of all of a conversation's attachments. @param {Content} content */
export const attachmentsOf = ({ turns, attached, edit }) => [
  ...new Set([...turns.flatMap((turn) => turn.attached), ...attached, ...(edit?.attached ?? [])]),
];

/** Each tab must come to the same ids, so they are the turns' places. @param {{ turns: Texts[] }} record */
function upgrade(record) {
  const turns = record.turns.map((turn, index) => ({
    ...turn,
    id: String(index),
    parent: index > 0 ? String(index - 1) : null,
  }));
  return { ...record, turns, leaf: turns.at(-1)?.id };
}

/** Not randomUUID, which a page that is served over plain HTTP to a phone lacks. */
export const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);
