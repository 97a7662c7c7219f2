import { given, go, here } from "../address.js";
import { h } from "../dom.js";
import { capital, number, plural, sum } from "../format.js";
import { icon } from "../icons.js";
import { HEALTHS, blank, compositionTable, heading, loading } from "../parts.js";

const FILTERS = ["search", "health", "status", "tenant", "cluster", "synthesizer", "selector", "cause"];

/** `screen` is null until the first answer, and has only a `problem` while a filter does not parse. */
export function compositions(screen, frame) {
  const isFiltered = FILTERS.some(given);
  return [
    heading({
      title: "Compositions",
      lead: screen?.rows
        ? `${isFiltered ? `${number(screen.matching)} of ` : ""}${plural(frame.total, "composition")}, the least healthy first.`
        : "\u00a0",
    }),
    h(
      "form.filters",
      { role: "search", onsubmit: (event) => event.preventDefault() },
      h(
        "label.search",
        icon("search"),
        field("search", "Search", { type: "search", placeholder: "Search names and errors" }),
        h("kbd", "/"),
      ),
      h(
        ".switch",
        healthLink("", screen?.healths && sum(screen.healths)),
        HEALTHS.map((each, index) => healthLink(each, screen?.healths?.[index])),
      ),
      h(
        ".fields",
        h("label", h("span", "Status"), statusChoice(screen?.statuses ?? [])),
        ["tenant", "cluster", "synthesizer"].map((name) =>
          suggesting(name, screen?.suggestions?.[name] ?? []),
        ),
        h("label", h("span", "Labels"), field("selector", "Labels", { placeholder: "tier=gold" })),
      ),
      isFiltered &&
        h(
          ".chips",
          given("cause") &&
            h(
              "a.chip",
              { href: here({ cause: "", page: "" }), title: "Remove this filter" },
              h("span", given("cause")),
              icon("close"),
            ),
          h("a.link", { href: "/compositions" }, "Clear the filters"),
        ),
    ),
    h("section.card", { "aria-label": "Compositions" }, results(screen, isFiltered)),
  ];
}

const change = (name) => (event) => go(here({ [name]: event.target.value, page: "" }), { replace: true });

const field = (name, label, attributes) =>
  h("input", {
    "aria-label": label,
    value: given(name),
    oninput: change(name),
    autocomplete: "off",
    spellcheck: "false",
    ...attributes,
  });

const suggesting = (name, values) =>
  h(
    "label",
    h("span", capital(name)),
    field(name, capital(name), { list: `${name}s`, placeholder: "Any" }),
    h(
      "datalist",
      { id: `${name}s` },
      values.map((value) => h("option", value)),
    ),
  );

function statusChoice(statuses) {
  const options = [...new Set(["", ...statuses, given("status")])].map((value) =>
    h("option", { value }, value || "Any"),
  );
  return h("select", { "aria-label": "Status", value: given("status"), onchange: change("status") }, options);
}

const healthLink = (health, count) =>
  h(
    "a",
    { href: here({ health, page: "" }), class: health, "aria-current": given("health") === health && "true" },
    health && icon(health),
    capital(health || "all"),
    count != null && h("span.dim", number(count)),
  );

function results(screen, isFiltered) {
  if (!screen) return loading();
  if (screen.problem) return blank("search", "That filter cannot be read", screen.problem);
  const { rows, first, matching, page, pages } = screen;
  if (!rows.length)
    return isFiltered
      ? blank("search", "No composition matches")
      : blank("compositions", "No compositions yet");
  const turn = (to, title) =>
    h("button", { disabled: to < 1 || to > pages, onclick: () => go(here({ page: to })) }, title);
  return [
    compositionTable(rows),
    pages > 1 &&
      h(
        "footer",
        `${number(first)}–${number(first + rows.length - 1)} of ${number(matching)}`,
        h(".actions", turn(page - 1, "Previous"), turn(page + 1, "Next")),
      ),
  ];
}
