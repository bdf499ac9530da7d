// Talks to the server.

import { ServerError } from "./errors.js";
import { askForKey, authorization } from "./key.js";

/**
 * @typedef {object} Model
 * @property {string} id
 * @property {{ value: string, failed?: boolean }} status
 * @property {{ input_modalities: string[], output_modalities: string[] }} [architecture]
 */
/**
 * @typedef {object} Props
 * @property {string} [role] which is "router", and all there is, if the server needs to be told a model
 * @property {string} model_alias
 * @property {{ vision: boolean }} [modalities]
 * @property {{ n_ctx: number, params: Record<string, unknown> }} default_generation_settings
 */
/** @typedef {{ cache_n: number, prompt_n: number, predicted_n: number, predicted_per_second: number }} Timings */
/**
 * @typedef {object} Chunk
 * @property {{ delta?: { content?: string, reasoning_content?: string }, finish_reason?: string }[]} [choices]
 * @property {Timings} [timings]
 * @property {{ total: number, cache: number, processed: number }} [prompt_progress]
 * @property {import("./errors.js").Refusal} [error]
 */

/** @param {object} body */
const posting = (body) => ({
  method: "POST",
  headers: { "Content-Type": "application/json" },
  body: JSON.stringify(body),
});

/** @param {string | undefined} model @returns {Promise<Props>} */
export async function fetchProps(model, asksForKey = false) {
  return (await request(model ? `props?${new URLSearchParams({ model })}` : "props", {}, asksForKey)).json();
}

/** @returns {Promise<Model[]>} */
export async function fetchModels() {
  return (await (await request("v1/models", {}, false)).json()).data;
}

/** @param {string} model */
export const loadModel = (model) => request("models/load", posting({ model }));

/**
 * The chunks of a streamed answer. Throws if it fails or is cut short.
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamAnswer(body, signal) {
  const reports = { stream: true, return_progress: true, timings_per_token: true };
  const response = await request("v1/chat/completions", { ...posting({ ...body, ...reports }), signal });
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    /** @type {Chunk} */
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ServerError(chunk.error.code ?? 500, chunk.error);
    yield chunk;
  }
  throw new Error("The connection closed before the answer ended.");
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options, asksForKey = true) {
  for (;;) {
    const headers = { ...options.headers, ...authorization() };
    const response = await fetch(path, { ...options, headers }).catch((cause) => {
      throw new Error("The server cannot be reached. Check that it is still running.", { cause });
    });
    if (response.ok) return response;
    // A proxy's errors need not be JSON.
    const body = await response.json().catch(() => undefined);
    const hasNewKey = response.status === 401 && asksForKey && (await askForKey());
    if (!hasNewKey) throw new ServerError(response.status, body?.error);
  }
}

/** A body's whole lines, until it ends or breaks off. @param {Response} response */
async function* linesOf({ body }) {
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const piece = await reader?.read().catch(() => undefined);
    if (!piece || piece.done) return;
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    yield* lines;
  }
}
