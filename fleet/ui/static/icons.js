// Strokes on a grid of 16.

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5";
const PATHS = {
  ready: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  progressing: `${RING}M8 4.8V8l2.2 1.4`,
  degraded: "M8 2l6.5 11.5h-13zM8 6.6v3M8 11.6v.01",
  unknown: "M8 1.2L14.8 8 8 14.8 1.2 8zM6.6 6.7a1.4 1.4 0 1 1 1.4 1.5v.5M8 10.8v.01",
  paused: `${RING}M6.5 5.8v4.4M9.5 5.8v4.4`,
  waiting: "M4 8h.01M8 8h.01M12 8h.01",
  overview:
    "M2.5 2.5h4.25v4.25H2.5zM9.25 2.5h4.25v4.25H9.25zM2.5 9.25h4.25v4.25H2.5zM9.25 9.25h4.25v4.25H9.25z",
  compositions: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  rollouts: "M2.5 13.5v-2M6.2 13.5V9M9.8 13.5V6M13.5 13.5v-11",
  held: "M8 1.8l5.2 1.9v4c0 3-2 5.3-5.2 6.5C4.8 13 2.8 10.7 2.8 7.7v-4zM5.8 7.8h4.4",
  shards: "M2.5 2.5h11v4.25h-11zM2.5 9.25h11v4.25h-11zM5 4.6h.01M5 11.4h.01",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9M10.4 10.4l3.1 3.1",
  lock: "M3.5 7h9v6.5h-9zM5.5 7V5a2.5 2.5 0 0 1 5 0v2",
  offline:
    "M2 2l12 12M1.8 6.3a9 9 0 0 1 2.2-1.5M7 3.8a9 9 0 0 1 7.2 2.5M4.3 9a5.5 5.5 0 0 1 2.4-1.4M8 12.3v.01",
  next: "M6 3.5L10.5 8 6 12.5",
  close: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  pause: "M5.5 3.5v9M10.5 3.5v9",
  resume: "M5 3l7.5 5L5 13z",
  undo: "M5.5 3L2.5 6l3 3M2.5 6H10a3.5 3.5 0 0 1 0 7H7",
  theme: `${RING}M8 1.75v12.5M8 5l4.5 0M8 8h6M8 11h4.5`,
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
