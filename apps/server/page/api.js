// Talks to the server.

import { askForKey, authorization } from "./key.js";

/**
 * @typedef {object} Props
 * @property {string} model_alias
 * @property {{ vision: boolean }} [modalities]
 * @property {{ n_ctx: number, params: Record<string, unknown> }} default_generation_settings
 */
/** @typedef {{ cache_n: number, prompt_n: number, predicted_n: number, predicted_per_second: number }} Timings */
/**
 * @typedef {object} Chunk
 * @property {{ delta?: { content?: string, reasoning_content?: string }, finish_reason?: string }[]} [choices]
 * @property {Timings} [timings]
 * @property {{ message: string }} [error]
 */

/** The server's own word that a request failed, unlike a broken connection. */
export class ServerError extends Error {
  /** @param {number} status @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/**
 * @param {{ asksForKey?: boolean, signal?: AbortSignal }} options
 * @returns {Promise<Props>}
 */
export async function fetchProps({ asksForKey = false, signal }) {
  return (await request("props", { signal }, asksForKey)).json();
}

/**
 * The chunks of a streamed answer. Throws if it fails or is cut short.
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* streamAnswer(body, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true }),
    signal,
  });
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    /** @type {Chunk} */
    const chunk = JSON.parse(data);
    if (chunk.error) throw new ServerError(response.status, chunk.error.message);
    yield chunk;
  }
  throw new Error("The connection closed before the answer ended.");
}

/** @param {string} path @param {RequestInit} options */
async function request(path, options, asksForKey = true) {
  for (;;) {
    const headers = { ...options.headers, ...authorization() };
    const response = await fetch(path, { ...options, headers }).catch((cause) => {
      throw new Error("The server cannot be reached.", { cause });
    });
    if (response.ok) return response;
    // A proxy's errors need not be JSON.
    const body = await response.json().catch(() => undefined);
    const message = body?.error?.message ?? `The server answered ${response.status} ${response.statusText}`;
    const hasNewKey = response.status === 401 && asksForKey && (await askForKey());
    if (!hasNewKey) throw new ServerError(response.status, message);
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
