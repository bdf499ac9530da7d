// Asks the model, and fills in a turn.

import { fetchProps, streamAnswer } from "./api.js";
import * as pictures from "./pictures.js";
import { sampling, systemPrompt } from "./settings.js";

/** @import { Timings } from "./api.js" */
/** @import { Turn } from "./record.js" */

/**
 * Writes the answer into `turn` as it comes. Throws if it fails or is stopped.
 * @param {Turn[]} earlier
 * @param {Turn} turn
 * @param {AbortSignal} signal
 * @param {() => void} onGrowth
 */
export async function writeAnswer(earlier, turn, signal, onGrowth) {
  const questions = await Promise.all([...earlier, turn].map(contentOf));
  const messages = [
    ...(systemPrompt() ? [{ role: "system", content: systemPrompt() }] : []),
    ...earlier.flatMap(({ answer }, place) => [
      { role: "user", content: questions[place] },
      { role: "assistant", content: answer },
    ]),
    { role: "user", content: questions.at(-1) },
  ];
  let isCutOff = false;
  /** @type {Timings | undefined} */
  let timings;
  for await (const chunk of streamAnswer({ messages, ...sampling() }, signal)) {
    const { delta, finish_reason } = chunk.choices?.[0] ?? {};
    turn.reasoning += delta?.reasoning_content ?? "";
    turn.answer += delta?.content ?? "";
    isCutOff ||= finish_reason === "length";
    timings = chunk.timings ?? timings;
    onGrowth();
  }
  const notes = isCutOff ? [await whyCutOff(timings, signal)] : [];
  if (timings) {
    const { predicted_n: count, predicted_per_second: rate } = timings;
    notes.push(count === 1 ? "1 token" : `${count} tokens`);
    if (rate) notes.push(`${rate.toFixed(1)} tokens/s`);
  }
  turn.note = notes.join(" · ");
}

/** A question as the server takes it. @param {Turn} turn */
async function contentOf({ question, pictures: ids }) {
  if (ids.length === 0) return question;
  const parts = (await Promise.all(ids.map(pictures.load))).map((url) =>
    url
      ? { type: "image_url", image_url: { url } }
      : { type: "text", text: "[A picture was here, but it is lost]" },
  );
  return [...parts, { type: "text", text: question }];
}

/**
 * The server gives one reason for both, but only a token limit can be raised in the settings.
 * @param {Timings | undefined} timings @param {AbortSignal} signal
 */
async function whyCutOff(timings, signal) {
  const props = await fetchProps({ signal }).catch(() => undefined);
  if (!props || !timings) return "Cut off";
  const used = timings.cache_n + timings.prompt_n + timings.predicted_n;
  const isFull = used >= props.default_generation_settings.n_ctx;
  return isFull ? "Cut off: the context is full" : "Cut off at the token limit";
}
