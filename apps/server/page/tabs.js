// Messages to this page's other tabs.

/**
 * What each topic carries.
 * @typedef {object} Topics
 * @property {undefined} ask for what storage lacks: answers in progress, and records that did not fit
 * @property {{ entry: import("./journal.js").Entry, isAtRisk: boolean }} record a change, and whether it is in memory alone
 * @property {{ id: string, turn: import("./record.js").Turn }} writing a conversation's answer so far
 * @property {string} ended a conversation's id
 * @property {string} stop a conversation's id
 */

/** @type {BroadcastChannel | undefined} */
let channel;
try {
  channel = new BroadcastChannel("kvern");
} catch {
  // A browser may refuse it along with storage. Each tab is then on its own.
}

/** @template {keyof Topics} T @param {T} topic @param {Topics[T]} body */
export function tell(topic, body) {
  channel?.postMessage({ topic, body });
}

/** @template {keyof Topics} T @param {T} topic @param {(body: Topics[T]) => void} listener */
export function hear(topic, listener) {
  channel?.addEventListener("message", ({ data }) => data?.topic === topic && listener(data.body));
}
