// The system prompt, sampling and theme. The form is their only home, and its names are the request's.

import { find } from "./dom.js";
import * as storage from "./storage.js";

const KEY = "kvern.settings";
const dialog = find("#settings", HTMLDialogElement);
const form = find("form", HTMLFormElement, dialog);
const system = find("textarea", HTMLTextAreaElement, form);
const theme = find("select", HTMLSelectElement, form);
const numbers = [...form.querySelectorAll("input")];

export const systemPrompt = () => system.value.trim();

/** The fields that the user has set. Throws, and shows which, if one is wrong. */
export function sampling() {
  if (!form.checkValidity()) {
    dialog.showModal();
    form.reportValidity();
    throw new Error("A setting is not valid.");
  }
  return Object.fromEntries(
    numbers.filter(({ value }) => value).map(({ name, value }) => [name, Number(value)]),
  );
}

/** @param {Record<string, unknown>} defaults the server's */
export function showDefaults(defaults) {
  for (const input of numbers) {
    const value = defaults[input.name];
    // They are 32-bit floats, whose further digits are noise.
    if (typeof value === "number" && value >= 0) input.placeholder = String(Number(value.toPrecision(6)));
  }
}

function load() {
  const saved = storage.read(KEY);
  if (!saved && storage.rawText(KEY))
    storage.warn("The saved settings cannot be read. The defaults are in use.");
  for (const field of [system, theme, ...numbers]) field.value = String(saved?.[field.name] ?? "");
  document.documentElement.dataset.theme = theme.value;
}

function save() {
  storage.write(KEY, Object.fromEntries(new FormData(form)));
  document.documentElement.dataset.theme = theme.value;
}

find("#open-settings", HTMLElement).addEventListener("click", () => dialog.showModal());
form.addEventListener("input", save);
addEventListener("storage", ({ key }) => key === KEY && load());
load();
