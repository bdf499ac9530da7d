// The header, the settings' defaults, and whether pictures are taken.
// The server may be restarted with another model at any time.

import { fetchProps, messageOf, ServerError } from "./api.js";
import { find, setText } from "./dom.js";
import { showDefaults } from "./settings.js";

const INTERVAL = 5000;
const INTERVAL_WHILE_LOADING = 1000;

const heading = find("#model", HTMLElement);
let timer = 0;

/** Shows what the server has now, or why it does not say, and keeps that so while the page is in sight. */
export async function showModel({ asksForKey = false } = {}) {
  let interval = INTERVAL;
  try {
    const props = await fetchProps({ asksForKey });
    setText(heading, props.model_alias);
    find("#attach", HTMLElement).hidden = !props.modalities?.vision;
    showDefaults(props.default_generation_settings.params);
  } catch (error) {
    setText(heading, messageOf(error));
    showDefaults({});
    if (error instanceof ServerError && error.status === 503) interval = INTERVAL_WHILE_LOADING;
  }
  clearTimeout(timer);
  timer = setTimeout(showIfVisible, interval);
}

function showIfVisible() {
  if (!document.hidden) showModel();
}

document.addEventListener("visibilitychange", showIfVisible);
addEventListener("focus", showIfVisible);
