// What several screens are made of. Each health has a shape and a word beside its colour.

import { toComposition, toCompositions } from "./address.js";
import { h } from "./dom.js";
import { ago, capital, number, sum } from "./format.js";
import { icon } from "./icons.js";

/** In the order of the server's counts: the worst first. */
export const HEALTHS = ["degraded", "unknown", "progressing", "ready"];

export const worst = (counts) => HEALTHS[counts.findIndex(Boolean)] ?? "ready";
export const tally = (counts, words = HEALTHS) =>
  words.flatMap((word, index) => (counts[index] ? `${number(counts[index])} ${word}` : [])).join(", ");

export const badge = (tone, text = capital(tone)) => h("span.badge", { class: tone }, icon(tone), text);
export const mark = (tone) => h("span.mark", { class: tone, role: "img", "aria-label": tone }, icon(tone));
export const time = (moment) =>
  moment && h("time", { datetime: moment, title: new Date(moment).toLocaleString() }, ago(moment));
export const note = (...text) => h("p.note", text);
export const more = (count, what = "") => count > 0 && note(`And ${number(count)} more ${what}`.trim() + ".");

/** Backticks in a message mark a command. */
export const prose = (text) =>
  text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

export function healthBar(healths, waiting = 0) {
  const [words, counts] = [
    ["waiting", ...HEALTHS],
    [waiting, ...healths],
  ];
  const parts = words.map(
    (word, index) => counts[index] > 0 && h("i", { class: word, "--share": counts[index] }),
  );
  return h(
    ".bar",
    { role: "img", "aria-label": sum(counts) ? tally(counts, words) : "none" },
    parts.reverse(),
  );
}

export const meter = (share, label) =>
  h(".meter", { role: "img", "aria-label": label }, h("i", { "--share": Math.min(share || 0, 1) }));

export function heading({ title, above, beside, lead, actions }) {
  return h(
    "header.heading",
    h(
      "div",
      above && h("nav.trail", { "aria-label": "Trail" }, above),
      h(".title", h("h1", title), beside),
      lead && h("p", lead),
    ),
    actions && h(".actions", actions),
  );
}

export const card = (title, aside, ...body) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), aside && h(".aside", aside)), body);

export const blank = (symbol, title, ...text) =>
  h(
    ".blank",
    { class: symbol },
    h("span.halo", icon(symbol)),
    h("h2", title),
    text.map((each) => h("div", each)),
  );

export const loading = (what = "Loading") =>
  h(".loading", { role: "status", "aria-busy": "true" }, h("p", `${what}…`), h("i"), h("i"), h("i"));

export const forbidden = (what, rights) =>
  blank("lock", `You may not read ${what}`, `That takes the right to ${rights}.`);

/** Columns named in `optional` give way in a narrow window. */
export function table(columns, rows, optional = []) {
  const kind = (index) => ({ class: optional.includes(columns[index]) && "optional" });
  return h(
    ".scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map((title, index) => h("th", { scope: "col", ...kind(index) }, title)),
        ),
      ),
      h(
        "tbody",
        rows.map(([key, ...cells]) =>
          h(
            "tr",
            { key },
            cells.map((cell, index) => h("td", kind(index), cell)),
          ),
        ),
      ),
    ),
  );
}

export const compositionLink = (row) =>
  h("a.name", { href: toComposition(row) }, h("span.dim", `${row.namespace}/`), row.name);

export const filterLink = (key, name) => name && h("a", { href: toCompositions({ [key]: name }) }, name);

export const statusOf = (row) =>
  h("span.badges", badge(row.health, row.status), row.paused && badge("paused"));

export function compositionTable(rows) {
  const hasClusters = rows.some((row) => row.cluster);
  return table(
    ["Composition", "Status", "Synthesizer", ...(hasClusters ? ["Cluster"] : []), "Since"],
    rows.map((row) => [
      `${row.namespace}/${row.name}`,
      [compositionLink(row), row.message && h("p.message", { title: row.message }, prose(row.message))],
      statusOf(row),
      filterLink("synthesizer", row.synthesizer),
      ...(hasClusters ? [filterLink("cluster", row.cluster)] : []),
      time(row.since ?? row.created),
    ]),
    ["Synthesizer", "Cluster", "Since"],
  );
}
