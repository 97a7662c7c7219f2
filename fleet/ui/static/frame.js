// What stands around every screen, and what stands in for one.

import { redraw } from "./address.js";
import { act } from "./api.js";
import { tell } from "./ask.js";
import { h } from "./dom.js";
import { capital, number } from "./format.js";
import { icon } from "./icons.js";
import { blank, loading, prose } from "./parts.js";

const SECTIONS = [
  ["/", "overview", "Overview"],
  ["/compositions", "compositions", "Compositions", "broken"],
  ["/rollouts", "rollouts", "Rollouts", "halted"],
  ["/held", "held", "Held deletions", "held"],
  ["/shards", "shards", "Shards and clusters"],
];
const THEMES = ["system", "light", "dark"];

/** `lost` is why nothing comes from `fleet ui`, if so. */
export function page(frame, lost, content) {
  const theme = (document.documentElement.dataset.theme = localStorage.getItem("theme") ?? THEMES[0]);
  const isStale = Boolean(lost || frame?.outage);
  const skip = () => document.querySelector("main").focus();
  const nextTheme = () => {
    localStorage.setItem("theme", THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
    redraw();
  };
  return [
    h("button.skip", { onclick: skip }, "Skip to the content"),
    h(
      "aside",
      h("a.brand", { href: "/" }, h("img", { src: "/static/icon.svg", alt: "" }), "Fleet"),
      h(
        "nav",
        { "aria-label": "Screens" },
        SECTIONS.map((section) => link(frame, ...section)),
      ),
      h(
        "footer",
        h(
          "p.pulse",
          { class: isStale ? "off" : frame && "on" },
          isStale ? "Disconnected" : frame ? "Live" : "Connecting",
        ),
        frame && h("p.server", { title: frame.server }, frame.server.replace("https://", "")),
        h(
          "button.quiet",
          { onclick: nextTheme, "aria-label": `Theme: ${theme}` },
          icon("theme"),
          h("span", `${capital(theme)} theme`),
        ),
      ),
    ),
    h(
      "main",
      { tabindex: -1 },
      banners(frame, lost),
      h(".screen", { key: location.pathname, class: isStale && "stale" }, content),
    ),
  ];
}

function link(frame, path, symbol, title, counted) {
  const isCurrent = `/${location.pathname.split("/")[1]}` === path;
  const count = frame?.[counted];
  return h(
    "a",
    { href: path, "aria-current": isCurrent && "page", title },
    icon(symbol),
    h("span.label", title),
    count > 0 && h("span.count", number(count), h("span.unseen", ` ${counted}`)),
  );
}

const banner = (tone, symbol, title, ...text) =>
  h(
    ".banner",
    { key: title, class: tone, role: tone === "degraded" ? "alert" : "status" },
    icon(symbol),
    h("div", h("strong", title), " ", text),
  );

function banners(frame, lost) {
  const old = frame ? " What you see may be out of date." : "";
  if (lost === "refused") {
    return banner(
      "degraded",
      "lock",
      "This link has expired.",
      prose(`Open the one that \`fleet ui\` printed last.${old}`),
    );
  }
  if (lost)
    return banner(
      "degraded",
      "offline",
      "Disconnected.",
      prose(`\`fleet ui\` does not answer; trying again.${old}`),
    );
  if (!frame) return null;
  if (frame.outage)
    return banner(
      "degraded",
      "offline",
      "The cluster does not answer.",
      prose(`${capital(frame.outage)}.${old}`),
    );
  return [
    frame.access === "loading" &&
      frame.total > 0 &&
      banner("progressing", "progressing", "Still reading.", `${number(frame.total)} compositions so far.`),
    frame.running === false &&
      banner(
        "unknown",
        "unknown",
        "No fleet is running",
        `in ${frame.fleetNamespace}, so statuses are as it left them.`,
      ),
    frame.unwritable && banner("unknown", "unknown", "The fleet cannot write.", frame.unwritable),
    frame.namespaces.length > 0 &&
      banner(
        "scope",
        "lock",
        "Showing only",
        frame.namespaces.slice(0, 8).join(", "),
        frame.namespaces.length > 8 && ", …",
        namespaceForm(),
      ),
  ];
}

function namespaceForm() {
  const onsubmit = async (event) => {
    event.preventDefault();
    const form = event.target;
    const { ok, message } = await act({ action: "watch", namespace: form.elements.namespace.value });
    tell(capital(message));
    if (ok) form.reset();
  };
  const field = { name: "namespace", required: true, pattern: "[a-z0-9][\\-a-z0-9]*", autocomplete: "off" };
  return h(
    "form.inline",
    { onsubmit },
    h("input", { ...field, placeholder: "Namespace", "aria-label": "Namespace" }),
    h("button", "Show"),
  );
}

/** Null once there are compositions to show, or it is known that there are none. */
export function withoutCompositions(frame) {
  if (frame.access === "loading" && !frame.total) return loading("Reading the compositions");
  if (frame.access === "absent") {
    return blank(
      "compositions",
      "Fleet is not installed here",
      prose("This cluster has no Composition kind. `fleet crds` prints it."),
    );
  }
  if (frame.access === "forbidden") {
    return blank(
      "lock",
      "You may not list compositions here",
      "If you may in one namespace, name it.",
      namespaceForm(),
    );
  }
  return null;
}
