// Shows the turns of a conversation, and follows the one that is being written.

import { alternatives, shownTurns } from "./branches.js";
import { announce, find, instantiate, setText } from "./dom.js";
import { showAttachments } from "./gallery.js";
import { MarkdownView } from "./markdown.js";
import { isUnfinished } from "./writing.js";

/** @import { Content, Turn } from "./record.js" */

/** How long turns are drawn for, in milliseconds, before the browser gets to paint and to take input. */
const SLICE = 15;

const scroller = find("#scroller", HTMLElement);
const list = find("#turns", HTMLElement);

/** Whether to keep the end in sight: true until the reader scrolls up. */
let following = true;
let lastTop = 0;

/** One for each place in the conversation that has been drawn. @type {(TurnView | undefined)[]} */
const views = [];
let nextSlice = 0;

/**
 * Changes only what differs, from the last turn back.
 * @param {Content} conversation @param {Turn} [growing] the turn being written
 */
export function showTurns(conversation, growing) {
  const [turns, deadline] = [shownTurns(conversation), performance.now() + SLICE];
  clearTimeout(nextSlice);
  for (const view of views.splice(turns.length)) view?.remove();
  list.classList.toggle("answering", growing !== undefined);
  for (const [place, turn] of [...turns.entries()].reverse()) {
    const view = views[place] ?? new TurnView(place, views[place + 1]);
    views[place] = view;
    const isChanged = view.draw(turn, turn.id === growing?.id, alternatives(conversation, turn));
    view.markEdited(turn.id === conversation.edit?.turn);
    if (isChanged && place > 0 && performance.now() > deadline) {
      nextSlice = setTimeout(() => showTurns(conversation, growing));
      return;
    }
  }
}

/** Makes ready for another conversation. */
export function clearTurns() {
  for (const view of views.splice(0)) view?.remove();
  followEnd();
}

export function followEnd() {
  following = true;
}

/** Has a screen reader say an answer, by default the last. */
export function readAloud(place = -1) {
  views.at(place)?.readAloud();
}

class TurnView {
  #element = instantiate("#turn");
  #reasoning = new MarkdownView(this.#part(".reasoning"));
  #answer = new MarkdownView(this.#part(".answer"));
  /** All that the last drawing depended on. @type {unknown[]} */
  #drawn = [];
  #source = "";

  /** @param {number} place @param {TurnView} [next] the turn that it goes before */
  constructor(place, next) {
    this.#element.dataset.place = String(place);
    this.#element.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLElement && target.matches(".copy"))) return;
      copy(target, target.closest("figure")?.querySelector("code")?.textContent ?? this.#source);
    });
    list.insertBefore(this.#element, next ? next.#element : null);
  }

  remove() {
    this.#element.remove();
  }

  /** @param {boolean} isEdited */
  markEdited(isEdited) {
    this.#element.classList.toggle("edited", isEdited);
  }

  /**
   * Returns whether anything changed.
   * @param {Turn} turn @param {boolean} growing @param {Turn[]} choices the turn and its alternatives
   */
  draw(turn, growing, choices) {
    const { question, reasoning, answer, note, attached } = turn;
    const progress = growing ? turn.progress : undefined;
    const number = choices.indexOf(turn) + 1;
    const state = [
      question,
      reasoning,
      answer,
      note,
      attached.join(),
      progress?.text,
      growing,
      number,
      choices.length,
    ];
    if (state.every((part, index) => part === this.#drawn[index])) return false;
    this.#drawn = state;
    this.#source = answer;

    const thinking = growing && !answer;
    this.#element.ariaBusy = String(growing);
    showAttachments(this.#part(".attachments"), attached);
    setText(this.#part(".question"), question);
    this.#part("details").hidden = !reasoning.trim();
    setText(this.#part("summary"), thinking ? "Reasoning…" : "Reasoning");
    this.#reasoning.show(reasoning, thinking);
    this.#answer.show(answer, growing);
    setText(this.#part(".note"), note);
    setText(this.#part(".progress span"), progress?.text ?? "");
    Object.assign(this.#part("progress"), {
      hidden: progress?.share === undefined,
      value: progress?.share ?? 0,
    });
    this.#part(".continue").hidden = !isUnfinished(turn);
    this.#part(".choices").hidden = choices.length < 2;
    setText(this.#part(".number"), `${number} / ${choices.length}`);
    // A disabled button would lose the focus.
    this.#part(".earlier").ariaDisabled = String(number === 1);
    this.#part(".later").ariaDisabled = String(number === choices.length);
    return true;
  }

  readAloud() {
    // biome-ignore lint/performance/useDomNodeTextContent: textContent would run paragraphs together.
    announce(`${this.#part(".answer").innerText}\n${this.#part(".note").textContent}`);
  }

  /** @param {string} selector */
  #part(selector) {
    return find(selector, HTMLElement, this.#element);
  }
}

/** @param {HTMLElement} button @param {string} text */
function copy(button, text) {
  // Not navigator.clipboard, which a page that is served over plain HTTP to a phone lacks.
  const field = document.createElement("textarea");
  Object.assign(field, { value: text, readOnly: true, className: "unseen" });
  button.after(field);
  field.select();
  const copied = document.execCommand("copy");
  field.remove();
  button.focus();
  announce(copied ? "Copied" : "The browser refused to copy.");
  button.classList.toggle("copied", copied);
  setTimeout(() => button.classList.remove("copied"), 1500);
}

scroller.addEventListener("scroll", () => {
  const { scrollTop, scrollHeight, clientHeight } = scroller;
  following = scrollHeight - clientHeight - scrollTop < 4 || (following && scrollTop >= lastTop);
  lastTop = scrollTop;
});

// Unfolded reasoning is read from its start, and another answer to an old question where it stands.
list.addEventListener("click", ({ target }) => {
  const isReadInPlace = "[aria-busy=false] summary, article:not(:last-child) .choices";
  if (target instanceof Element && target.closest(isReadInPlace)) following = false;
});

const observer = new ResizeObserver(() => {
  if (following) scroller.scrollTop = scroller.scrollHeight;
});
observer.observe(list);
observer.observe(scroller);
