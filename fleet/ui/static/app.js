// Follows the screen that the address names, and draws it.

import { go } from "./address.js";
import { follow } from "./api.js";
import { render } from "./dom.js";
import { page, withoutCompositions } from "./frame.js";
import { blank, loading } from "./parts.js";
import { composition } from "./screens/composition.js";
import { compositions } from "./screens/compositions.js";
import { held } from "./screens/held.js";
import { overview } from "./screens/overview.js";
import { rollout, rollouts } from "./screens/rollouts.js";
import { shards } from "./screens/shards.js";

const CLOCK_MS = 15000;
/** By the first part of the path: the list, and one of its items. */
const SCREENS = {
  "": [overview],
  compositions: [compositions, composition],
  rollouts: [rollouts, rollout],
  held: [held],
  shards: [shards],
};

const root = document.getElementById("app");
let following, path, frame, screen, lost;

function content() {
  const [, section, ...names] = path.split("/");
  const instead = frame && section !== "shards" && withoutCompositions(frame);
  if (instead) return instead;
  if (!screen && lost) return blank("offline", "Nothing to show yet");
  // The filters need no answer, so that what is typed at once is not lost.
  if (!screen && path !== "/compositions") return loading();
  return SCREENS[section][Math.sign(names.length)](screen, frame, ...names.map(decodeURIComponent));
}

function draw() {
  render(root, page(frame, lost, content()));
  const title = root.querySelector("h1")?.textContent;
  document.title = `${frame?.broken ? `(${frame.broken}) ` : ""}${title ? `${title} · ` : ""}Fleet`;
}

function open() {
  following?.abort();
  following = new AbortController();
  const isAnother = path !== location.pathname;
  if (isAnother) [path, screen] = [location.pathname, null];
  const address = path + location.search;
  const receive = (state) => {
    ({ frame, screen } = state);
    lost = null;
    draw();
    root.dataset.shows = address;
  };
  const lose = (why) => {
    lost = why;
    draw();
  };
  // A browser has six connections to a host, which tabs in the background must not use up.
  if (!document.hidden) follow(address, following.signal, receive, lose);
  draw();
  return isAnother;
}

addEventListener("popstate", () => {
  if (!open()) return;
  root.querySelector("main").focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.href);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.closest("input, select, dialog"))
    return;
  event.preventDefault();
  if (path !== "/compositions") go("/compositions");
  root.querySelector("input[type=search]")?.focus();
});
addEventListener("redraw", draw);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", open);
setInterval(draw, CLOCK_MS);
open();
