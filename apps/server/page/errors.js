// Says what went wrong in a person's words, and what to do about it.

/** @typedef {{ code?: number, message?: string, n_prompt_tokens?: number, n_ctx?: number }} Refusal */

const SHORTEN = "Shorten your message, delete some turns, or start a new conversation.";

/** The server's own word that a request failed, unlike a broken connection. */
export class ServerError extends Error {
  /** @param {number} status @param {Refusal} [refusal] which a proxy does not give */
  constructor(status, refusal = {}) {
    super(explain(status, refusal));
    this.status = status;
  }
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} status @param {Refusal} refusal */
function explain(status, { message = "", n_prompt_tokens: tokens, n_ctx: context }) {
  if (tokens && context) {
    const [has, most] = [tokens, context].map((count) => count.toLocaleString("en"));
    return `This conversation is too long for the model: it has ${has} tokens, and the context holds ${most}. ${SHORTEN}`;
  }
  // A client's author needs the path of the field, but a person never saw the request.
  const cause = message.replace(/^messages(\[\d+\]|\.\w+)*:? /, "").replace(/\.$/, "");
  switch (status) {
    case 401:
      return "This server needs its key. Send your message again to enter it.";
    case 403:
      return "The server does not take requests from this address.";
    case 404:
      return "The server no longer has this model. Choose another.";
    case 408:
      return "Your message took too long to reach the server. Try again.";
    case 413:
      return `This conversation is too large for the server. ${SHORTEN}`;
    case 429:
      return "The server is busy with others. Try again in a moment.";
    case 501:
      return "This model does not chat.";
    case 502:
    case 504:
      return "The server is not answering. Check that it is still running.";
    case 503:
      return "The server is starting or stopping. Try again in a moment.";
    case 400:
      return cause
        ? `The model cannot take this conversation: ${cause}.`
        : "The server refused this message.";
    default:
      return cause ? `The model could not answer: ${cause}.` : "The server failed. Its log may say why.";
  }
}
