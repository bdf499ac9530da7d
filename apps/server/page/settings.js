// The system prompt, sampling and theme. The form's names are the request's, and its bounds the server's.

import { find, showNotice } from "./dom.js";
import * as storage from "./storage.js";

const KEY = "kvern.settings";
const VERSION = 1;
const dialog = find("#settings", HTMLDialogElement);
const form = find("form", HTMLFormElement, dialog);
const system = find("textarea", HTMLTextAreaElement, form);
const theme = find("select", HTMLSelectElement, form);
const numbers = [...form.querySelectorAll("input")];

const fields = [system, theme, ...numbers];

/** The saved record that the form shows. @type {string | undefined} */
let shown;
/** Each field's value when the form was loaded, which stays saved while the field is invalid. */
let loaded = /** @type {string[]} */ ([]);

export const systemPrompt = () => system.value.trim();

/** The fields that the user has set. */
export const sampling = () =>
  Object.fromEntries(numbers.filter(({ value }) => value).map(({ name, value }) => [name, Number(value)]));

/** @param {Record<string, unknown>} defaults the server's */
export function showDefaults(defaults) {
  for (const input of numbers) {
    const value = defaults[input.name];
    input.placeholder = typeof value === "number" && value >= 0 ? String(value) : "";
  }
}

function load() {
  shown = storage.rawText(KEY);
  const saved = storage.read(KEY, VERSION);
  const warnings = !saved && shown ? ["The saved settings cannot be read. The defaults are in use."] : [];
  for (const field of fields) {
    field.value = String(saved?.[field.name] ?? "");
    if (field.validity.valid) continue;
    const label = field.labels?.[0].textContent.trim();
    warnings.push(`${label} was saved as ${field.value}, which is not valid. The default is in use.`);
    field.value = "";
  }
  loaded = fields.map(({ value }) => value);
  showNotice("#settings-notice", warnings.join("\n"));
  document.documentElement.dataset.theme = theme.value;
}

function save() {
  const values = fields.map(({ name, value, validity }, index) => [
    name,
    validity.valid ? value : loaded[index],
  ]);
  const record = { version: VERSION, ...Object.fromEntries(values) };
  shown = JSON.stringify(record);
  storage.write(KEY, record);
  document.documentElement.dataset.theme = theme.value;
}

find("#open-settings", HTMLElement).addEventListener("click", () => dialog.showModal());
form.addEventListener("input", save);
form.addEventListener("submit", save);
// Escape closes the form without checking it.
dialog.addEventListener("close", load);
storage.onChange(() => storage.rawText(KEY) !== shown && load());
load();
