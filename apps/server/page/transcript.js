// Shows the turns of a conversation, and follows the one that is being written.

import { announce, find, instantiate } from "./dom.js";
import { MarkdownView } from "./markdown.js";

/** @import { Turn } from "./conversations.js" */

const scroller = find("#scroller", HTMLElement);
const list = find("#turns", HTMLElement);

/** Whether to keep the end in sight: true until the reader scrolls up. */
let following = true;
let lastTop = 0;

/** Shows these turns, keeping the elements of the first `kept`. @param {Turn[]} turns */
export function showTurns(turns, kept = 0) {
  for (const element of [...list.children].slice(kept)) element.remove();
  for (const turn of turns.slice(kept)) new TurnView(turn).draw(false);
}

export class TurnView {
  #element = instantiate("#turn");
  #reasoning = new MarkdownView(this.#part(".reasoning"));
  #answer = new MarkdownView(this.#part(".answer"));
  #turn;
  #frame = 0;

  /** Adds a turn at the end. @param {Turn} turn */
  constructor(turn) {
    this.#turn = turn;
    this.#part(".question").textContent = turn.question;
    this.#element.addEventListener("click", ({ target }) => {
      if (!(target instanceof HTMLElement && target.matches(".copy"))) return;
      copy(target, target.closest("figure")?.querySelector("code")?.textContent ?? turn.answer);
    });
    list.append(this.#element);
    following = true;
  }

  /** Draws once a frame, however fast tokens come. */
  drawSoon() {
    this.#frame ||= requestAnimationFrame(() => this.draw(true));
  }

  /** @param {boolean} growing */
  draw(growing) {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    const { reasoning, answer, note } = this.#turn;
    const thinking = growing && !answer;
    this.#element.ariaBusy = String(growing);
    this.#part("details").hidden = !reasoning.trim();
    this.#part("summary").textContent = thinking ? "Reasoning…" : "Reasoning";
    this.#part(".note").textContent = note;
    this.#reasoning.show(reasoning, thinking);
    this.#answer.show(answer, growing);
  }

  readAloud() {
    // biome-ignore lint/performance/useDomNodeTextContent: textContent would run paragraphs together.
    announce(`${this.#part(".answer").innerText}\n${this.#turn.note}`);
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

// Unfolded reasoning is read from its start.
list.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.matches("[aria-busy=false] summary")) following = false;
});

const observer = new ResizeObserver(() => {
  if (following) scroller.scrollTop = scroller.scrollHeight;
});
observer.observe(list);
observer.observe(scroller);
