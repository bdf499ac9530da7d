// Asks the model, and fills in a turn.

import { streamAnswer } from "./api.js";
import * as attachments from "./attachments.js";
import { contextSize, isLoaded, modelName, showModel } from "./model.js";
import { sampling, systemPrompt } from "./settings.js";

/** @import { Chunk, Timings } from "./api.js" */
/** @import { Progress, Turn } from "./record.js" */

/**
 * Writes the answer into `turn` as it comes, after any that it has. Throws if it fails or is stopped.
 * @param {Turn[]} earlier
 * @param {Turn} turn
 * @param {AbortSignal} signal
 * @param {() => void} onGrowth
 */
export async function writeAnswer(earlier, turn, signal, onGrowth) {
  // The page may not know yet that this server needs to be told a model.
  if (!contextSize()) await showModel({ asksForKey: true });
  const model = modelName();
  turn.progress = { text: isLoaded() ? "" : "Loading the model…" };
  onGrowth();
  let isCutOff = false;
  /** @type {Timings | undefined} */
  let timings;
  for await (const chunk of streamAnswer(
    { model, messages: await messagesOf(earlier, turn), ...sampling() },
    signal,
  )) {
    const { delta, finish_reason } = chunk.choices?.[0] ?? {};
    turn.reasoning += delta?.reasoning_content ?? "";
    turn.answer += delta?.content ?? "";
    isCutOff ||= finish_reason === "length";
    timings = chunk.timings ?? timings;
    if (timings) turn.tokens = timings.cache_n + timings.prompt_n + timings.predicted_n;
    turn.progress = timings ? { text: speedOf(timings) } : progressOf(chunk);
    onGrowth();
  }
  const notes = [isCutOff && (await whyCutOff(turn.tokens)), timings && speedOf(timings), model];
  turn.note = notes.filter(Boolean).join(" · ");
}

/** @param {Turn[]} earlier @param {Turn} turn */
async function messagesOf(earlier, turn) {
  const questions = await Promise.all([...earlier, turn].map(contentOf));
  return [
    ...(systemPrompt() ? [{ role: "system", content: systemPrompt() }] : []),
    ...earlier.flatMap(({ answer }, place) => [
      { role: "user", content: questions[place] },
      { role: "assistant", content: answer },
    ]),
    { role: "user", content: questions.at(-1) },
    // The server goes on from a last turn that is the model's.
    ...(turn.answer ? [{ role: "assistant", content: turn.answer, reasoning_content: turn.reasoning }] : []),
  ];
}

/** A question as the server takes it. @param {Turn} turn */
async function contentOf({ question, attached }) {
  const all = await Promise.all(attached.map(attachments.load));
  const files = all
    .filter((it) => typeof it !== "string")
    .map((it) => (it ? quoted(it) : "[An attachment was here, but it is lost]"));
  const text = [...files, question].filter(Boolean).join("\n\n");
  const pictures = all
    .filter((it) => typeof it === "string")
    .map((url) => ({ type: "image_url", image_url: { url } }));
  return pictures.length > 0 ? [...pictures, { type: "text", text }] : text;
}

/** In a fence that nothing in it can close. @param {{ name: string, text: string }} file */
function quoted({ name, text }) {
  const longest = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text.replace(/\n$/, "")}\n${fence}`;
}

/** @param {Chunk} chunk @returns {Progress} */
function progressOf({ prompt_progress: progress }) {
  if (!progress) return { text: "" };
  const share = (progress.processed - progress.cache) / Math.max(progress.total - progress.cache, 1);
  return { text: `Reading the conversation: ${Math.round(100 * share)}%`, share };
}

/** @param {Timings} timings */
function speedOf({ predicted_n: count, predicted_per_second: rate }) {
  return `${count === 1 ? "1 token" : `${count} tokens`}${rate ? ` · ${rate.toFixed(1)} tokens/s` : ""}`;
}

/** The server gives one reason for both, but only a token limit can be raised in the settings. @param {number} [used] */
async function whyCutOff(used) {
  await showModel();
  const size = contextSize();
  if (!size || !used) return "Cut off";
  return used >= size ? "Cut off: the context is full" : "Cut off at the token limit";
}
