// The form in which a conversation is saved and downloaded.
//
// Version 2 is a tree of turns, oldest first. Turns with one parent are alternatives, and `leaf` is the last
// turn of the branch that is shown. Version 1 was a single branch, with no ids. Pictures are named by ids, and
// only a download holds their data.

/** @typedef {{ question: string, reasoning: string, answer: string, note: string }} Texts */
/** @typedef {{ id: string, parent: string | null, pictures: string[] } & Texts} Turn */
/** @typedef {{ draft: string, attached: string[] }} Unsent */
/** @typedef {{ updated: number, turns: Turn[], leaf: string | null } & Unsent} Content */

export const VERSION = 2;

/**
 * Reads either version. Throws an error that says what is wrong.
 * @param {string} text
 * @returns {Content}
 */
export function parse(text) {
  const record = JSON.parse(text);
  if (record?.version === undefined) throw new Error("it is not a conversation from this page");
  if (![1, VERSION].includes(record.version)) {
    throw new Error(
      `this page reads versions 1 to ${VERSION}, not version ${JSON.stringify(record.version)}`,
    );
  }
  if (!Number.isFinite(record.updated)) throw new Error("“updated” is not a number");
  if (!Array.isArray(record.turns)) throw new Error("“turns” is not a list");

  const { updated, turns, leaf, draft = "", attached = [] } = record.version === 1 ? upgrade(record) : record;
  /** @type {Map<string, Turn>} */
  const known = new Map();
  for (const turn of turns) {
    const place = `turn ${known.size + 1}`;
    for (const name of ["id", "question", "reasoning", "answer", "note"]) {
      if (typeof turn?.[name] !== "string") throw new Error(`${place} has no text for “${name}”`);
    }
    const { id, parent, question, reasoning, answer, note, pictures = [] } = turn;
    if (!areIds(pictures)) throw new Error(`the pictures of ${place} are not a list of ids`);
    if (known.has(id)) throw new Error(`${place} has the id of an earlier turn`);
    // This also rules out cycles.
    if (parent !== null && !known.has(parent)) throw new Error(`the parent of ${place} is no earlier turn`);
    known.set(id, { id, parent, question, reasoning, answer, note, pictures });
  }
  if (typeof draft !== "string") throw new Error("“draft” is not text");
  if (!areIds(attached)) throw new Error("“attached” is not a list of ids");
  if (known.size === 0 && !draft && attached.length === 0) throw new Error("it is empty");
  if (known.size > 0 && !known.has(leaf)) throw new Error("“leaf” names no turn");
  return { updated, turns: [...known.values()], leaf: known.size > 0 ? leaf : null, draft, attached };
}

/** @param {unknown} value @returns {value is string[]} */
export const areIds = (value) =>
  Array.isArray(value) && value.every((id) => typeof id === "string" && /^\w+$/.test(id));

/** Whether it is a picture's own data, and no address to fetch. @param {unknown} url @returns {url is string} */
export const isPicture = (url) =>
  typeof url === "string" && /^data:image\/(png|jpeg|webp|gif|bmp);base64,/.test(url);

/** The ids of all of a conversation's pictures. @param {Content} content */
export const picturesOf = ({ turns, attached }) => [
  ...new Set([...turns.flatMap(({ pictures }) => pictures), ...attached]),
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
