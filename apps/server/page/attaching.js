// Takes pictures and text files that are chosen, pasted or dropped.

import * as attachments from "./attachments.js";
import { find } from "./dom.js";
import { messageOf } from "./errors.js";
import { readText } from "./files.js";
import { sees } from "./model.js";
import { isPicture, newId } from "./record.js";

/** Every picture goes with each later question, so a larger file is scaled to fit a square of `MAX_SIDE`. */
const MAX_BYTES = 2 ** 21;
const MAX_SIDE = 2048;
/** More than any context holds. */
const MAX_TEXT_BYTES = 2 ** 24;

const button = find("#attach", HTMLElement);
const picker = find("#attachment-picker", HTMLInputElement);

/** @param {(ids: string[], failures: string[]) => void} listener which gets each lot once it is saved */
export function onAttach(listener) {
  const take = async (/** @type {File[]} */ files) => {
    const [ids, failures] = /** @type {string[][]} */ ([[], []]);
    for (const file of files) {
      try {
        const id = newId();
        const isImage = file.type.startsWith("image/") && file.type !== "image/svg+xml";
        await attachments.save(id, await (isImage ? asPicture(file) : asText(file)));
        ids.push(id);
      } catch (error) {
        failures.push(`${file.name} was not attached: ${messageOf(error)}.`);
      }
    }
    listener(ids, failures);
  };

  button.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    take([...(picker.files ?? [])]);
    // Or choosing the same file again would be no change.
    picker.value = "";
  });
  addEventListener("paste", (event) => {
    const { files = [], types = [] } = event.clipboardData ?? {};
    // An office program copies a picture of the text along with it.
    if (files.length === 0 || (types.includes("text/html") && types.includes("text/plain"))) return;
    event.preventDefault();
    take([...files]);
  });
  addEventListener(
    "dragover",
    (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault(),
  );
  addEventListener("drop", (event) => {
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    take([...event.dataTransfer.files]);
  });
}

/** @param {File} file */
async function asText(file) {
  if (file.size > MAX_TEXT_BYTES) throw new Error(`it is over ${MAX_TEXT_BYTES >> 20} MiB`);
  const text = await readText(file).catch(() => undefined);
  if (text === undefined || text.includes("\0"))
    throw new Error("it is not UTF-8 text. Save it as that, or paste its words");
  return { name: file.name, text: text.replace(/\r\n?/g, "\n") };
}

/** A data URL that the server can read. @param {File} file */
async function asPicture(file) {
  if (!sees()) throw new Error("this model cannot be shown pictures");
  const bitmap = await createImageBitmap(file).catch((cause) => {
    throw new Error("it is not a picture that this browser can read. Save it as PNG or JPEG", { cause });
  });
  const url = file.size <= MAX_BYTES ? await dataUrl(file) : "";
  return isPicture(url) ? url : dataUrl(await asJpeg(bitmap));
}

/** @param {ImageBitmap} bitmap */
function asJpeg(bitmap) {
  const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = canvas.getContext("2d");
  if (!context) throw new Error("the browser cannot draw");
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

/** @param {Blob} blob @returns {Promise<string>} */
function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}
