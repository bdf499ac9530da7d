// The open conversation, and what the user does to it. The address's fragment says which is open.

import { writeAnswer } from "./answer.js";
import { fetchProps, ServerError } from "./api.js";
import * as conversations from "./conversations.js";
import { announce, find } from "./dom.js";
import { showDefaults } from "./settings.js";
import { showConversations } from "./sidebar.js";
import { showTurns, TurnView } from "./transcript.js";

/** @import { Turn } from "./conversations.js" */

const question = find("#question", HTMLTextAreaElement);
const sendButton = find("#send", HTMLElement);
const notice = find("#server-notice", HTMLElement);
const modelName = find("#model", HTMLElement);
const hasKeyboard = !matchMedia("(pointer: coarse)").matches;

let current = conversations.create();
/** The answer that is being written. @type {{ controller: AbortController, done: Promise<void> } | undefined} */
let running;
let isConnected = false;

/** @param {unknown} error */
const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {Turn} turn */
const hasText = (turn) => Boolean(turn.answer || turn.reasoning);

function showList() {
  history.replaceState(null, "", current.turns.length > 0 ? `#${current.id}` : "#");
  showConversations(current.id, remove);
}

function save() {
  conversations.save(current);
  showList();
}

/** @param {string} id of a conversation, or anything else for a new one */
async function open(id) {
  await stop();
  const found = conversations.load(id);
  const isUnreadable = !found && conversations.list().some((entry) => entry.id === id);
  notice.textContent = isUnreadable
    ? "That conversation is damaged, or was saved by another version. It can still be downloaded."
    : "";
  current = found ?? conversations.create();
  showTurns(current.turns);
  showList();
}

/** @param {string} id */
async function remove(id) {
  if (id === current.id) await open("");
  conversations.remove(id);
  showList();
}

/**
 * Answers a question at a place in the conversation. If nothing comes of it, all is put back as it was.
 * @param {string} text @param {number} index @param {AbortSignal} signal
 */
async function answer(text, index, signal) {
  const replaced = current.turns.at(index);
  const earlier = current.turns.slice(0, index);
  // This note stays if the answer fails, or the tab is closed first.
  const turn = { question: text, reasoning: "", answer: "", note: "Interrupted" };
  current.turns = [...earlier, replaced ?? turn];
  save();
  showTurns(earlier, index);
  const view = new TurnView(turn);
  view.draw(true);
  try {
    await writeAnswer(earlier, turn, signal, () => {
      if (hasText(turn)) current.turns[index] = turn;
      view.drawSoon();
    });
    current.turns[index] = turn;
    if (!isConnected) connect();
  } catch (error) {
    if (signal.aborted) turn.note = "Stopped";
    else notice.textContent = messageOf(error);
    if (!hasText(turn)) {
      if (!replaced) question.value = [text, question.value].filter(Boolean).join("\n\n");
      current.turns = replaced ? [...earlier, replaced] : earlier;
      showTurns(current.turns, index);
    }
  }
  view.draw(false);
  view.readAloud();
  save();
}

/** @param {string} text @param {number} index */
function start(text, index) {
  const controller = new AbortController();
  notice.textContent = "";
  sendButton.textContent = "Stop";
  announce("Answering");
  if (hasKeyboard) question.focus();
  const done = answer(text, index, controller.signal).finally(() => {
    running = undefined;
    sendButton.textContent = "Send";
  });
  running = { controller, done };
}

async function stop() {
  running?.controller.abort();
  await running?.done;
}

function send() {
  const text = question.value;
  if (running || !text.trim()) return;
  question.value = "";
  start(text, current.turns.length);
}

/** Learns the model's name and defaults, waiting while it loads. */
async function connect() {
  try {
    const props = await fetchProps();
    modelName.textContent = props.model_alias;
    showDefaults(props.default_generation_settings.params);
    isConnected = true;
  } catch (error) {
    if (error instanceof ServerError && error.status === 503) {
      modelName.textContent = error.message;
      setTimeout(connect, 1000);
    } else notice.textContent = messageOf(error);
  }
}

find("#composer", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (running) stop();
  else send();
});

question.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && !event.shiftKey && hasKeyboard) {
    event.preventDefault();
    send();
  }
});

find("#turns", HTMLElement).addEventListener("click", ({ target }) => {
  const last = current.turns.length - 1;
  if (target instanceof Element && target.matches(".regenerate")) start(current.turns[last].question, last);
});

find("#new", HTMLElement).addEventListener("click", () => open("").then(() => question.focus()));
addEventListener("hashchange", () => open(location.hash.slice(1)));

// A hidden page may be closed with no further event.
document.addEventListener("visibilitychange", () => running && conversations.save(current));

// Another tab wrote. If both are writing to one conversation, this one goes on as a copy.
addEventListener("storage", ({ key }) => {
  if (key === conversations.keyOf(current.id)) {
    if (running) current.id = conversations.create().id;
    else open(current.id);
  }
  showList();
});

open(location.hash.slice(1));
connect();
if (hasKeyboard) question.focus();
