// The box in which a question is written, or an earlier one edited. Every keystroke is saved.

import { onAttach } from "./attaching.js";
import * as attachments from "./attachments.js";
import * as conversations from "./conversations.js";
import { announce, find, setText, showNotice } from "./dom.js";
import { showAttachments } from "./gallery.js";

/** @import { Conversation } from "./conversations.js" */
/** @import { Turn, Typed } from "./record.js" */

const question = find("#question", HTMLTextAreaElement);
const sendButton = find("#send", HTMLElement);
const attachedList = find("#attached", HTMLElement);
const hasKeyboard = !matchMedia("(pointer: coarse)").matches;

/** It sends `send` and `stop`. */
export const events = new EventTarget();

let shown = conversations.create();
let isAnswering = false;

/** What was typed before the page had read its storage. */
export const typedEarly = question.value;

/** @param {Conversation} conversation @param {boolean} answering */
export function show(conversation, answering) {
  [shown, isAnswering] = [conversation, answering];
  const { draft, attached } = shown.edit ?? shown;
  if (question.value !== draft) question.value = draft;
  showAttachments(attachedList, attached);
  find("#editing", HTMLElement).hidden = !shown.edit;
  setText(sendButton, isAnswering ? "Stop" : "Send");
}

/** On a phone, that would cover the answer with the keyboard. */
export function focusIfTyping() {
  if (hasKeyboard) question.focus();
}

export const focus = () => question.focus();

/** Any draft waits meanwhile. @param {Turn} turn */
export function edit(turn) {
  const begun = shown.edit;
  const isChanged = begun && begun.draft !== shown.turns.find(({ id }) => id === begun.turn)?.question;
  if (begun?.turn !== turn.id && (!isChanged || confirm("Discard the edit that you have begun?"))) {
    conversations.saveUnsent(shown.id, {
      ...shown,
      edit: { turn: turn.id, draft: turn.question, attached: turn.attached },
    });
    announce("Editing a question");
  }
  focus();
}

/** @param {Partial<Typed>} change */
function save(change) {
  conversations.saveUnsent(
    shown.id,
    shown.edit ? { ...shown, edit: { ...shown.edit, ...change } } : { ...shown, ...change },
  );
}

const attached = () => (shown.edit ?? shown).attached;

function send() {
  if (!isAnswering && (question.value.trim() || attached().length > 0))
    events.dispatchEvent(new Event("send"));
}

const stop = () => events.dispatchEvent(new Event("stop"));

/** Whether a click repeats the one before, which has changed what the button does. @param {MouseEvent} event */
export const isRepeat = (event) => event.detail > 1;

sendButton.addEventListener("click", (event) => {
  if (!isRepeat(event)) return;
  event.preventDefault();
  focusIfTyping();
});

find("#composer", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (isAnswering) stop();
  else send();
});

question.addEventListener("input", () => save({ draft: question.value }));

question.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && !event.shiftKey && hasKeyboard) {
    event.preventDefault();
    if (!event.repeat) send();
  }
});

find("#editing button", HTMLElement).addEventListener("click", () => {
  const held = attached();
  conversations.saveUnsent(shown.id, { ...shown, edit: undefined });
  attachments.release(held);
  focus();
});

onAttach((ids, failures) => {
  save({ attached: [...attached(), ...ids] });
  showNotice("#server-notice", failures.join("\n"));
  announce(`Attached ${ids.length} of ${ids.length + failures.length}`);
});

attachedList.addEventListener("click", ({ target }) => {
  const id = target instanceof Element && target.closest("button")?.closest("li")?.dataset.id;
  if (!id) return;
  save({ attached: attached().filter((other) => other !== id) });
  attachments.release([id]);
  focus();
});
