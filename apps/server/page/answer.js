// Asks the model, and fills in a turn.

import { streamAnswer } from "./api.js";
import { sampling, systemPrompt } from "./settings.js";

/** @import { Turn } from "./conversations.js" */

/**
 * Writes the answer into `turn` as it comes. Throws if it fails or is stopped.
 * @param {Turn[]} earlier
 * @param {Turn} turn
 * @param {AbortSignal} signal
 * @param {() => void} onGrowth
 */
export async function writeAnswer(earlier, turn, signal, onGrowth) {
  const messages = [
    ...(systemPrompt() ? [{ role: "system", content: systemPrompt() }] : []),
    ...earlier.flatMap(({ question, answer }) => [
      { role: "user", content: question },
      { role: "assistant", content: answer },
    ]),
    { role: "user", content: turn.question },
  ];
  const notes = [];
  for await (const { choices, timings } of streamAnswer({ messages, ...sampling() }, signal)) {
    const { delta, finish_reason } = choices?.[0] ?? {};
    turn.reasoning += delta?.reasoning_content ?? "";
    turn.answer += delta?.content ?? "";
    if (finish_reason === "length") notes.push("Cut off at the token limit");
    if (timings) {
      const { predicted_n: count, predicted_per_second: rate } = timings;
      notes.push(count === 1 ? "1 token" : `${count} tokens`);
      if (rate) notes.push(`${rate.toFixed(1)} tokens/s`);
    }
    onGrowth();
  }
  turn.note = notes.join(" · ");
}
