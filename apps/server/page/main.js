// The open conversation, and what the user does to it. The address's fragment says which is open.

import * as attachments from "./attachments.js";
import { alternatives, newestLeaf, shownTurns, withoutTurn } from "./branches.js";
import * as composer from "./composer.js";
import * as conversations from "./conversations.js";
import { announce, find, showNotice } from "./dom.js";
import { downloadAll, importFiles } from "./files.js";
import { migrate } from "./migration.js";
import { showContext, showModel } from "./model.js";
import { showConversations } from "./sidebar.js";
import * as storage from "./storage.js";
import { tell } from "./tabs.js";
import { clearTurns, followEnd, readAloud, showTurns } from "./transcript.js";
import * as writing from "./writing.js";

/** @import { Turn } from "./record.js" */

const picker = find("#picker", HTMLInputElement);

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
  // A deleted conversation's id is never used again, but a new one keeps its own until something is saved.
  const isNew = current.updated === 0 && current.turns.length === 0;
  current = saved ?? (isNew ? current : conversations.create());
  const fragment = saved ? `#${saved.id}` : "";
  if (location.hash !== fragment) history.replaceState(null, "", fragment || "#");
  composer.show(current, isAnswering());
  showConversations(current.id);
  draw();
}

function draw() {
  cancelAnimationFrame(frame);
  frame = 0;
  const conversation = writing.withProgress(current);
  showTurns(conversation, writing.turnInProgress(current.id));
  showContext(shownTurns(conversation).findLast(({ tokens }) => tokens)?.tokens ?? 0);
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
  composer.focusIfTyping();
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

/** Shows an earlier or a later turn in one's place. @param {Turn} turn @param {number} place @param {number} step */
function switchTurn(turn, place, step) {
  const choices = alternatives(current, turn);
  const chosen = choices[choices.indexOf(turn) + step];
  if (!chosen) return;
  conversations.save({ ...current, leaf: newestLeaf(current, chosen) });
  refresh();
  readAloud(place);
}

/** @param {Turn} turn */
function deleteTurn(turn) {
  if (!confirm("Delete this question and its answer?")) return;
  conversations.save(withoutTurn(current, turn));
  attachments.release(turn.attached);
  announce("Deleted");
  composer.focusIfTyping();
}

composer.events.addEventListener("send", () => answer(() => writing.ask(current)));
composer.events.addEventListener("stop", () => writing.stop(current.id));

find("#turns", HTMLElement).addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest(".actions button");
  if (!button || isAnswering()) return;
  const place = Number(button.closest("article")?.dataset.place);
  const turn = shownTurns(current)[place];
  if (button.matches(".earlier, .later")) switchTurn(turn, place, button.matches(".earlier") ? -1 : 1);
  if (composer.isRepeat(event)) return;
  if (button.matches(".regenerate")) answer(() => writing.regenerate(current));
  if (button.matches(".continue")) answer(() => writing.resume(current));
  if (button.matches(".edit")) composer.edit(turn);
  if (button.matches(".delete")) deleteTurn(turn);
});

find("#new", HTMLElement).addEventListener("click", () => {
  open("");
  composer.focus();
});

find("#export", HTMLElement).addEventListener("click", downloadAll);
find("#import", HTMLElement).addEventListener("click", () => picker.click());

picker.addEventListener("change", async () => {
  const files = [...(picker.files ?? [])];
  // Or choosing the same file again would be no change.
  picker.value = "";
  const { ids, failures } = await importFiles(files);
  if (ids.length > 0) open(ids[0]);
  notify(failures.join("\n"));
  announce(`Imported ${ids.length} of ${ids.length + failures.length}`);
});

addEventListener("hashchange", ({ newURL }) => open(new URL(newURL).hash.slice(1)));
storage.onChange(refresh);
writing.events.addEventListener("change", refresh);
// Once a frame, however fast tokens come.
writing.events.addEventListener("growth", () => {
  frame ||= requestAnimationFrame(draw);
});

migrate();
open(location.hash.slice(1));
if (composer.typedEarly)
  conversations.saveUnsent(current.id, { ...current, draft: current.draft + composer.typedEarly });
tell("ask", undefined);
showModel({ asksForKey: true });
composer.focusIfTyping();
document.body.ariaBusy = null;
