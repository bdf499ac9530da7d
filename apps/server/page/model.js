// The model that answers: its name or a choice of them, whether it is loaded, and what it can take.
// The server may be restarted with others at any time.

import { fetchModels, fetchProps, loadModel } from "./api.js";
import { announce, find, setText, showNotice } from "./dom.js";
import { messageOf, ServerError } from "./errors.js";
import { showDefaults } from "./settings.js";
import * as storage from "./storage.js";

/** @import { Model, Props } from "./api.js" */

const KEY = "kvern.model";
const VERSION = 1;
const INTERVAL = 5000;
const INTERVAL_WHILE_LOADING = 1000;

const heading = find("#model", HTMLElement);
const chooser = find("#models", HTMLSelectElement);
const state = find("#model-state", HTMLElement);
const gauge = find("#context", HTMLElement);

/** @type {Props | undefined} */
let props;
/** Of a server with many. @type {Model | undefined} */
let chosen;
/** The one that this tab has asked the server to load. @type {string | undefined} */
let awaited;
let [timer, looks, usedTokens] = [0, 0, 0];

/** What a request calls it, if it must. */
export const modelName = () => chosen?.id;
export const sees = () => Boolean(props?.modalities?.vision);
export const contextSize = () => props?.default_generation_settings.n_ctx;
export const isLoaded = () => (chosen?.status.value ?? "loaded") === "loaded";

/** Shows what the server has now, or why it does not say, and keeps that so while the page is in sight. */
export async function showModel({ asksForKey = false } = {}) {
  const look = ++looks;
  const found = await lookAtServer(asksForKey);
  // A slow reply must not undo a later one.
  if (look !== looks) return;
  ({ props, chosen } = found);
  const isLoading =
    found.isStarting || (chosen && (chosen.status.value === "loading" || chosen.id === awaited));
  setText(heading, found.title);
  showChoices(found.models);
  setText(state, isLoading ? "Loading…" : isLoaded() ? "" : "Not loaded yet");
  showDefaults(props?.default_generation_settings.params ?? {});
  showContext(usedTokens);
  clearTimeout(timer);
  timer = setTimeout(showIfVisible, isLoading ? INTERVAL_WHILE_LOADING : INTERVAL);
}

/**
 * @param {boolean} asksForKey
 * @returns {Promise<{ title: string, models: Model[], props?: Props, chosen?: Model, isStarting?: boolean }>}
 */
async function lookAtServer(asksForKey) {
  try {
    const props = await fetchProps(undefined, asksForKey);
    if (props.role !== "router") return { title: props.model_alias, models: [], props };
    const models = (await fetchModels()).filter(chats);
    const wanted = chooser.value || storage.read(KEY, VERSION)?.name;
    const chosen =
      models.find(({ id }) => id === wanted) ??
      models.find(({ status }) => status.value === "loaded") ??
      models[0];
    if (!chosen)
      return { title: "This server has no model to chat with. Download one with kvern pull.", models };
    return { title: chosen.id, models, chosen, props: await fetchProps(chosen.id) };
  } catch (error) {
    const isStarting = error instanceof ServerError && error.status === 503;
    return { title: isStarting ? "kvern" : messageOf(error), models: [], chosen, isStarting };
  }
}

/** @param {Model} model */
const chats = ({ architecture }) =>
  architecture?.input_modalities.includes("text") && architecture.output_modalities.includes("text");

/** @param {Model[]} models */
function showChoices(models) {
  chooser.hidden = models.length === 0;
  heading.classList.toggle("unseen", models.length > 0);
  // A list that is replaced would close under the user's hand.
  const names = models.map(({ id }) => id);
  const isSame = names.join("\n") === [...chooser.options].map(({ value }) => value).join("\n");
  if (!isSame && names.length > 0) chooser.replaceChildren(...names.map((name) => new Option(name, name)));
  if (chosen) chooser.value = chosen.id;
}

/** @param {number} tokens that the open conversation takes */
export function showContext(tokens) {
  const size = contextSize();
  usedTokens = tokens;
  gauge.hidden = !tokens || !size;
  if (!size) return;
  find("meter", HTMLMeterElement, gauge).value = tokens / size;
  setText(find("span", HTMLElement, gauge), `${tokens.toLocaleString("en")} / ${size.toLocaleString("en")}`);
}

chooser.addEventListener("change", async () => {
  const name = chooser.value;
  storage.write(KEY, { version: VERSION, name });
  [awaited, chosen] = [name, { id: name, status: { value: "loading" } }];
  showNotice("#server-notice", "");
  showModel();
  try {
    await loadModel(name);
    announce(`${name} is loaded`);
  } catch (error) {
    showNotice("#server-notice", messageOf(error));
  }
  if (awaited === name) awaited = undefined;
  showModel();
});

function showIfVisible() {
  if (!document.hidden) showModel();
}

document.addEventListener("visibilitychange", showIfVisible);
addEventListener("focus", showIfVisible);
