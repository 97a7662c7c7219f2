// The question before each action, and the answer after it.

import { act } from "./api.js";
import { h, render } from "./dom.js";
import { capital } from "./format.js";
import { prose } from "./parts.js";

const TOAST_MS = 8000;
const dialog = document.querySelector("dialog");
let fading;

/** What it shows stays as it was when asked, and `action` names that very state. */
export function ask({ title, body, verb, command, action, danger = false }) {
  const draw = ({ busy = false, problem = "" } = {}) => {
    dialog.oncancel = busy ? (event) => event.preventDefault() : null;
    render(
      dialog,
      h("h2", { id: "question" }, title),
      h(".body", body),
      command && h("p.command", "The same as ", h("code", command)),
      problem && h("p.problem", { role: "alert" }, prose(problem)),
      h(
        ".actions",
        h("button", { autofocus: true, disabled: busy, onclick: () => dialog.close() }, "Cancel"),
        h("button", { class: danger ? "danger" : "primary", disabled: busy, onclick: confirm }, verb),
      ),
    );
  };
  const confirm = async () => {
    draw({ busy: true });
    const { ok, message } = await act(action);
    if (!ok && dialog.open) {
      draw({ problem: capital(message) });
      dialog.querySelector("button").focus();
    } else {
      dialog.close();
      tell(message);
    }
  };
  draw();
  dialog.showModal();
}

export function tell(message) {
  const toast = document.getElementById("toast");
  render(toast, h("p", prose(message)));
  clearTimeout(fading);
  fading = setTimeout(() => render(toast), TOAST_MS);
}
