// Walks a conversation's tree of turns.

/** @import { Content, Turn } from "./record.js" */

/** The turns that are shown, from the first to the leaf. @param {Content} conversation */
export function shownTurns({ turns, leaf }) {
  const shown = [];
  let wanted = leaf;
  for (const turn of turns.toReversed()) {
    if (turn.id !== wanted) continue;
    shown.push(turn);
    wanted = turn.parent;
  }
  return shown.reverse();
}

/** A turn and those that can take its place, oldest first. @param {Content} conversation @param {Turn} turn */
export const alternatives = ({ turns }, turn) => turns.filter(({ parent }) => parent === turn.parent);

/** The id of the newest turn that follows from this one. @param {Content} conversation @param {Turn} turn */
export function newestLeaf({ turns }, turn) {
  /** @type {Set<string | null>} */
  const family = new Set([turn.id]);
  let leaf = turn.id;
  for (const { id, parent } of turns) {
    if (!family.has(parent)) continue;
    family.add(id);
    leaf = id;
  }
  return leaf;
}

/**
 * The conversation with this state of a turn. A turn that is new to it becomes the leaf.
 * @template {Content} T @param {T} conversation @param {Turn} turn
 * @returns {T}
 */
export function withTurn(conversation, turn) {
  const { turns } = conversation;
  const index = turns.findIndex(({ id }) => id === turn.id);
  if (index >= 0) return { ...conversation, turns: turns.with(index, turn) };
  const hasPlace = turn.parent === null || turns.some(({ id }) => id === turn.parent);
  return hasPlace ? { ...conversation, turns: [...turns, turn], leaf: turn.id } : conversation;
}

/**
 * The conversation without a turn. Those that followed it follow its parent.
 * @template {Content} T @param {T} conversation @param {Turn} turn
 * @returns {T}
 */
export function withoutTurn(conversation, turn) {
  const turns = conversation.turns
    .filter(({ id }) => id !== turn.id)
    .map((other) => (other.parent === turn.id ? { ...other, parent: turn.parent } : other));
  const rest = { ...conversation, turns };
  if (conversation.leaf !== turn.id) return rest;
  // An alternative that was not shown would have no arrow that leads to it.
  const other = alternatives(rest, turn).at(-1);
  return { ...rest, leaf: other ? newestLeaf(rest, other) : turn.parent };
}
