// Each tenant or cluster as a cell. A few get their names. Many are one path for each health, filled with
// its shape, so that ten thousand cost the browser no more than a hundred.

import { go, redraw, toCompositions } from "./address.js";
import { h } from "./dom.js";
import { plural, sum } from "./format.js";
import { HEALTHS, healthBar, mark, tally, worst } from "./parts.js";

const MOST_NAMED = 30;
const WORST_NAMED = 6;
const SHAPES = {
  ready: "M3 1h4a2 2 0 0 1 2 2v4a2 2 0 0 1-2 2H3a2 2 0 0 1-2-2V3a2 2 0 0 1 2-2",
  progressing: "M5 1a4 4 0 1 0 0 8 4 4 0 0 0 0-8m0 2.2a1.8 1.8 0 1 1 0 3.6 1.8 1.8 0 0 1 0-3.6",
  unknown: "M5 .4L9.6 5 5 9.6.4 5z",
  degraded: "M5 .6l4.6 8.5H.4z",
};

let pointedAt = null;

const label = (name) => name || "The hub";
const target = (by, name) => toCompositions({ [by]: name || "-" });

export function cells(by, names, counts) {
  const tile = (index) =>
    h(
      "a.tile",
      { key: names[index], class: worst(counts[index]), href: target(by, names[index]) },
      h("span.name", mark(worst(counts[index])), h("span", label(names[index]))),
      healthBar(counts[index]),
      h("small", `${counts[index][3]} of ${sum(counts[index])} ready`),
    );
  const all = [...names.keys()];
  if (names.length <= MOST_NAMED) return h(".tiles", all.map(tile));
  const broken = (index) => counts[index][0] + counts[index][1];
  const worstOnes = all
    .filter(broken)
    .sort((a, b) => broken(b) - broken(a))
    .slice(0, WORST_NAMED);
  const chip = (index) =>
    h(
      "a.chip",
      { key: names[index], href: target(by, names[index]) },
      mark(worst(counts[index])),
      label(names[index]),
    );
  return [
    map(by, names, counts),
    worstOnes.length > 0 && h(".chips", h("span.dim", "Worst off"), worstOnes.map(chip)),
  ];
}

function map(by, names, counts) {
  const width = Math.min(Math.max(innerWidth - (innerWidth > 860 ? 340 : 60), 200), 1200);
  const columns = Math.ceil(Math.max(width / 26, Math.sqrt((names.length * width) / 300)));
  const rows = Math.ceil(names.length / columns);
  const place = (index) => ({ x: (index % columns) * 10, y: Math.floor(index / columns) * 10 });
  const healths = counts.map(worst);
  const paths = Object.fromEntries(HEALTHS.map((health) => [health, ""]));
  for (let start = 0, end = 1; start < names.length; end++) {
    if (end % columns && healths[end] === healths[start]) continue;
    const { x, y } = place(start);
    paths[healths[start]] += `M${x} ${y}h${(end - start) * 10}v10H${x}z`;
    start = end;
  }

  const at = names.indexOf(pointedAt);
  const point = (index) => {
    if (pointedAt === (names[index] ?? null)) return;
    pointedAt = names[index] ?? null;
    redraw();
  };
  const under = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const cell = (offset) => Math.floor((offset / box.width) * columns);
    return cell(event.clientY - box.top) * columns + cell(event.clientX - box.left);
  };
  const enter = (index) => index in names && go(target(by, names[index]));
  const onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (event.key === "Enter") enter(at);
    if (!step) return;
    event.preventDefault();
    point(at < 0 ? 0 : at + step in names ? at + step : at);
  };
  const pattern = (health) =>
    h(
      "pattern",
      { id: health, width: 10, height: 10, patternUnits: "userSpaceOnUse" },
      h("path", { class: health, d: SHAPES[health] }),
    );
  const swatch = (health) =>
    h(
      "span",
      h(
        "svg",
        { viewBox: "0 0 10 10", "aria-hidden": "true" },
        h("path", { class: health, d: SHAPES[health] }),
      ),
      health,
    );
  return h(
    ".map",
    h(
      "svg",
      {
        viewBox: `0 0 ${columns * 10} ${rows * 10}`,
        tabindex: 0,
        role: "application",
        "aria-label": `${plural(names.length, by)}. The arrow keys choose one, and Enter opens it.`,
        onpointermove: (event) => point(under(event)),
        onpointerleave: () => point(-1),
        onclick: (event) => enter(under(event)),
        onkeydown,
      },
      h("defs", HEALTHS.map(pattern)),
      HEALTHS.map((health) => h("path", { d: paths[health], fill: `url(#${health})` })),
      at >= 0 && h("rect.cursor", { ...place(at), width: 10, height: 10, rx: 2.5 }),
    ),
    h(
      "footer",
      h(
        "p",
        { "aria-live": "polite" },
        at >= 0
          ? [h("strong", label(names[at])), ` ${tally(counts[at])}`]
          : `Each cell is a ${by}, shown by its worst composition.`,
      ),
      h(".legend", HEALTHS.map(swatch)),
    ),
  );
}
