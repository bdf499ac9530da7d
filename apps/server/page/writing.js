// The answers in progress, one a conversation at most. Each goes on whichever conversation is open. The tab
// that asked saves it, and the other tabs watch.

import { writeAnswer } from "./answer.js";
import { shownTurns, withoutTurn, withTurn } from "./branches.js";
import * as conversations from "./conversations.js";
import { messageOf, ServerError } from "./errors.js";
import { newId } from "./record.js";
import * as storage from "./storage.js";
import { hear, tell } from "./tabs.js";

/** @import { Conversation } from "./conversations.js" */
/** @import { Turn } from "./record.js" */

/** How often a growing answer is saved, in case the browser crashes. Times are in milliseconds. */
const SAVE_INTERVAL = 1000;
/** How long another tab has to say that it is still writing. */
const ROLL_CALL_INTERVAL = 2000;

/** This tab's, by conversation. @type {Map<string, { turn: Turn, controller: AbortController }>} */
const own = new Map();
/** Other tabs'. @type {Map<string, { turn: Turn, isOverdue: boolean }>} */
const watched = new Map();

/** `growth` comes with each token, and `change` when an answer starts or ends. */
export const events = new EventTarget();
/** @param {"growth" | "change"} name */
const emit = (name) => events.dispatchEvent(new Event(name));

/** The turn that any tab is writing in a conversation. @param {string} id */
export const turnInProgress = (id) => (own.get(id) ?? watched.get(id))?.turn;

/** The conversation with the words that are not saved yet. @param {Conversation} conversation */
export function withProgress(conversation) {
  const turn = turnInProgress(conversation.id);
  return turn ? withTurn(conversation, turn) : conversation;
}

/** @param {Turn} turn */
const hasText = (turn) => Boolean(turn.answer || turn.reasoning);

/** Its note stays if the answer fails, or the tab is closed first. */
const UNANSWERED = { reasoning: "", answer: "", note: "Interrupted", tokens: undefined };

/** Whether its answer could go on. @param {Turn} turn */
export const isUnfinished = ({ answer, note }) =>
  Boolean(answer) && /^(Interrupted|Stopped|Cut off)/.test(note);

/**
 * Asks a conversation's edit, or else its draft. If the server refuses it, or the user stops it before the first
 * word, it is unsent again.
 * @param {Conversation} conversation
 */
export async function ask(conversation) {
  const { id, edit } = conversation;
  const { draft: question, attached } = edit ?? conversation;
  const replaced = conversation.turns.find((turn) => turn.id === edit?.turn);
  const turn = {
    id: newId(),
    parent: replaced ? replaced.parent : conversation.leaf,
    question,
    ...UNANSWERED,
    attached,
  };
  const asked = withTurn(conversation, turn);
  conversations.save({ ...asked, updated: Date.now() });
  conversations.saveUnsent(id, edit ? { ...conversation, edit: undefined } : { draft: "", attached: [] });
  const ending = await write(id, shownTurns(asked).slice(0, -1), turn);
  // Not after a broken connection, which is also what a reload looks like from here.
  if (ending.isCalledOff && !hasText(turn)) withdraw(turn, conversation);
  return ending;
}

/** Has the model go on with the last answer. @param {Conversation} conversation */
export function resume(conversation) {
  const shown = shownTurns(conversation);
  return write(conversation.id, shown.slice(0, -1), { ...shown[shown.length - 1], note: UNANSWERED.note });
}

/** Answers the last question again, beside the answers that it has. @param {Conversation} conversation */
export function regenerate(conversation) {
  const shown = shownTurns(conversation);
  const last = shown[shown.length - 1];
  // An answer with no words is not worth keeping.
  const turn = { ...last, ...UNANSWERED, id: hasText(last) ? newId() : last.id };
  conversations.save({ ...conversation, updated: Date.now() });
  return write(conversation.id, shown.slice(0, -1), turn);
}

/** Stops a conversation's answer, whichever tab writes it. @param {string} id */
export function stop(id) {
  own.get(id)?.controller.abort();
  tell("stop", id);
}

/**
 * @param {string} id @param {Turn[]} earlier @param {Turn} turn
 * @returns {Promise<{ failure: string, isCalledOff: boolean }>}
 */
async function write(id, earlier, turn) {
  const controller = new AbortController();
  own.set(id, { turn, controller });
  tell("writing", { id, turn });
  emit("change");
  let savedAt = -Infinity;
  try {
    await writeAnswer(earlier, turn, controller.signal, () => {
      if (hasText(turn) && performance.now() - savedAt > SAVE_INTERVAL) {
        save(id, turn);
        savedAt = performance.now();
      }
      tell("writing", { id, turn });
      emit("growth");
    });
    save(id, turn);
    return { failure: "", isCalledOff: false };
  } catch (error) {
    const isStopped = controller.signal.aborted;
    if (isStopped) turn.note = "Stopped";
    if (hasText(turn)) save(id, turn);
    return {
      failure: isStopped ? "" : messageOf(error),
      isCalledOff: isStopped || error instanceof ServerError,
    };
  } finally {
    own.delete(id);
    tell("ended", id);
    emit("change");
  }
}

/** Saves a turn, unless its conversation is gone. @param {string} id @param {Turn} turn */
function save(id, turn) {
  const conversation = conversations.load(id);
  if (conversation) conversations.save(withTurn(conversation, turn));
}

function saveProgress() {
  for (const [id, { turn }] of own) if (hasText(turn)) save(id, turn);
}

/** Makes a question unsent again. @param {Turn} turn @param {Conversation} before as it was when that was asked */
function withdraw(turn, { id, leaf, edit }) {
  const conversation = conversations.load(id);
  if (conversation?.leaf !== turn.id) return;
  const draft = [turn.question, conversation.draft].filter(Boolean).join("\n\n");
  const attached = [...turn.attached, ...conversation.attached];
  conversations.saveUnsent(id, {
    ...conversation,
    ...(edit && !conversation.edit ? { edit } : { draft, attached }),
  });
  const rest = withoutTurn(conversation, turn);
  conversations.save(rest.turns.some((other) => other.id === leaf) ? { ...rest, leaf } : rest);
}

storage.onChange(() => {
  for (const [id, { controller }] of own) if (!conversations.load(id)) controller.abort();
});

// A hidden page may be closed with no further event.
document.addEventListener("visibilitychange", saveProgress);

addEventListener("pagehide", () => {
  saveProgress();
  for (const id of own.keys()) tell("ended", id);
});

hear("ask", () => {
  for (const [id, { turn }] of own) tell("writing", { id, turn });
});

hear("stop", (id) => own.get(id)?.controller.abort());

hear("writing", ({ id, turn }) => {
  const isKnown = watched.has(id);
  watched.set(id, { turn, isOverdue: false });
  emit(isKnown ? "growth" : "change");
});

hear("ended", forget);

/** @param {string} id */
function forget(id) {
  watched.delete(id);
  emit("change");
}

// A tab that crashes says nothing. It is asked, rather than left to report, as a hidden tab's timers are slowed.
setInterval(() => {
  for (const [id, answer] of watched) {
    if (answer.isOverdue) forget(id);
    answer.isOverdue = true;
  }
  if (watched.size > 0) tell("ask", undefined);
}, ROLL_CALL_INTERVAL);
