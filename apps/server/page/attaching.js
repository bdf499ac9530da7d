// Takes pictures that are chosen, pasted or dropped.

import { find } from "./dom.js";
import * as pictures from "./pictures.js";
import { isPicture, newId } from "./record.js";

/** Every picture goes with each later question, so a larger file is scaled to fit a square of `MAX_SIDE`. */
const MAX_BYTES = 2 ** 21;
const MAX_SIDE = 2048;

const button = find("#attach", HTMLElement);
const picker = find("#picture-picker", HTMLInputElement);

/** @param {(ids: string[], failures: string[]) => void} listener which gets each lot once it is saved */
export function onAttach(listener) {
  const take = async (/** @type {File[]} */ files) => {
    if (button.hidden) return listener([], ["This model cannot be shown pictures."]);
    const [ids, failures] = /** @type {string[][]} */ ([[], []]);
    for (const file of files) {
      const url = await read(file).catch(() => undefined);
      if (!url) {
        failures.push(`${file.name} is not a picture that this browser can read. Save it as PNG or JPEG.`);
        continue;
      }
      const id = newId();
      await pictures.save(id, url);
      ids.push(id);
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

/** A data URL that the server can read. Throws if the browser cannot. @param {File} file */
async function read(file) {
  const bitmap = await createImageBitmap(file);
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
