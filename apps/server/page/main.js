// The open conversation, and what the user does to it. The address's fragment says which is open.

import { messageOf } from "./api.js";
import { onAttach } from "./attaching.js";
import { alternatives, newestLeaf, shownTurns } from "./branches.js";
import * as conversations from "./conversations.js";
import { announce, find, setText, showNotice } from "./dom.js";
import { importFile } from "./files.js";
import { showPictures } from "./gallery.js";
import { showModel } from "./model.js";
import * as pictures from "./pictures.js";
import { showConversations } from "./sidebar.js";
import * as storage from "./storage.js";
import { tell } from "./tabs.js";
import { clearTurns, followEnd, readAloud, showTurns } from "./transcript.js";
import * as writing from "./writing.js";

const question = find("#question", HTMLTextAreaElement);
const sendButton = find("#send", HTMLElement);
const picker = find("#picker", HTMLInputElement);
const attachedList = find("#attached", HTMLElement);
const hasKeyboard = !matchMedia("(pointer: coarse)").matches;

let current = conversations.create();
let frame = 0;
/** Why an answer failed while its conversation was not open. @type {Map<string, string>} */
const unseenFailures = new Map();

const isAnswering = () => writing.turnInProgress(current.id) !== undefined;

/** @param {string} text */
const notify = (text) => showNotice("#server-notice", text);

/** Brings the page up to date with storage. */
function refresh() {
  const saved = conversations.load(current.id);
  current = saved ?? conversations.create();
  const fragment = saved ? `#${saved.id}` : "";
  if (location.hash !== fragment) history.replaceState(null, "", fragment || "#");
  if (question.value !== current.draft) question.value = current.draft;
  showPictures(attachedList, current.attached);
  setText(sendButton, isAnswering() ? "Stop" : "Send");
  showConversations(current.id);
  draw();
}

function draw() {
  cancelAnimationFrame(frame);
  frame = 0;
  showTurns(writing.withProgress(current), writing.turnInProgress(current.id));
}

/** @param {string} id of a conversation, or anything else for a new one */
function open(id) {
  const found = conversations.load(id);
  const isUnreadable = !found && conversations.rawText(id) !== undefined;
  notify(
    isUnreadable
      ? "That conversation is damaged, or was saved by another version. It can still be downloaded."
      : (unseenFailures.get(id) ?? ""),
  );
  unseenFailures.delete(id);
  current = found ?? conversations.create();
  clearTurns();
  refresh();
}

/** Sees an answer of the open conversation through. @param {() => Promise<{ failure: string }>} start */
async function answer(start) {
  const { id } = current;
  notify("");
  announce("Answering");
  if (hasKeyboard) question.focus();
  followEnd();
  showModel();
  const { failure } = await start();
  showModel();
  if (id !== current.id) unseenFailures.set(id, failure);
  else {
    notify(failure);
    readAloud();
  }
}

function send() {
  const draft = question.value;
  const isEmpty = !draft.trim() && current.attached.length === 0;
  if (!isAnswering() && !isEmpty) answer(() => writing.ask({ ...current, draft }));
}

const saveDraft = (attached = current.attached) =>
  conversations.saveDraft(current.id, { draft: question.value, attached });

/** Shows an earlier or a later answer in a turn's place. @param {number} place @param {number} step */
function switchAnswer(place, step) {
  const turn = shownTurns(current)[place];
  const choices = alternatives(current, turn);
  const chosen = choices[choices.indexOf(turn) + step];
  if (!chosen) return;
  conversations.save({ ...current, leaf: newestLeaf(current, chosen) });
  readAloud(place);
}

/** Whether a click repeats the one before, which has changed what the button does. @param {MouseEvent} event */
const isRepeat = (event) => event.detail > 1;

sendButton.addEventListener("click", (event) => {
  if (!isRepeat(event)) return;
  event.preventDefault();
  if (hasKeyboard) question.focus();
});

find("#composer", HTMLElement).addEventListener("submit", (event) => {
  event.preventDefault();
  if (isAnswering()) writing.stop(current.id);
  else send();
});

question.addEventListener("input", () => saveDraft());

onAttach((ids, failures) => {
  saveDraft([...current.attached, ...ids]);
  notify(failures.join("\n"));
  announce(`Attached ${ids.length} of ${ids.length + failures.length}`);
});

attachedList.addEventListener("click", ({ target }) => {
  const id = target instanceof Element && target.closest("button")?.closest("li")?.dataset.id;
  if (!id) return;
  saveDraft(current.attached.filter((other) => other !== id));
  pictures.release([id]);
  question.focus();
});

question.addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") writing.stop(current.id);
  if (event.key === "Enter" && !event.shiftKey && hasKeyboard) {
    event.preventDefault();
    if (!event.repeat) send();
  }
});

find("#turns", HTMLElement).addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest("button");
  if (!button || isAnswering()) return;
  if (button.matches(".regenerate") && !isRepeat(event)) answer(() => writing.regenerate(current));
  if (button.matches(".earlier, .later")) {
    switchAnswer(Number(button.closest("article")?.dataset.place), button.matches(".earlier") ? -1 : 1);
  }
});

find("#new", HTMLElement).addEventListener("click", () => {
  open("");
  question.focus();
});

find("#import", HTMLElement).addEventListener("click", () => picker.click());

picker.addEventListener("change", async () => {
  const files = [...(picker.files ?? [])];
  // Or choosing the same file again would be no change.
  picker.value = "";
  const failures = [];
  for (const file of files) {
    try {
      open(await importFile(file));
    } catch (error) {
      const reason = error instanceof SyntaxError ? `it is not JSON (${error.message})` : messageOf(error);
      failures.push(`${file.name} was not imported: ${reason}.`);
    }
  }
  notify(failures.join("\n"));
  announce(`Imported ${files.length - failures.length} of ${files.length}`);
});

addEventListener("hashchange", ({ newURL }) => open(new URL(newURL).hash.slice(1)));
storage.onChange(refresh);
writing.events.addEventListener("change", refresh);
// Once a frame, however fast tokens come.
writing.events.addEventListener("growth", () => {
  frame ||= requestAnimationFrame(draw);
});

open(location.hash.slice(1));
tell("ask", undefined);
showModel({ asksForKey: true });
if (hasKeyboard) question.focus();
