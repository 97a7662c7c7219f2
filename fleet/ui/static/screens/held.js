import { ask } from "../ask.js";
import { h } from "../dom.js";
import { capital, number, plural } from "../format.js";
import { blank, compositionLink, heading, mark, more } from "../parts.js";

export function held(screen) {
  return [
    heading({ title: "Held deletions", lead: "What Fleet removes only once someone says yes." }),
    screen.losses.length
      ? screen.losses.map(lossCard)
      : blank(
          "held",
          "Nothing is held",
          "A change that would delete data, or much of a composition, waits here.",
        ),
    more(screen.more),
  ];
}

/** Compositions that would lose the same. */
export function lossCard({ summary, resources, count, compositions, code }) {
  const names = compositions.map(({ namespace, name }) => `${namespace}/${name}`);
  const others = count > names.length && ` and ${number(count - names.length)} more`;
  const listing = h(
    "ul.doomed",
    resources.map((line) => h("li", line)),
  );
  const question = {
    title: `Approve this deletion in ${plural(count, "composition")}?`,
    body: [
      h(
        "p",
        "This lets Fleet delete the following from ",
        names.join(", "),
        others,
        ". It cannot bring data back.",
      ),
      listing,
    ],
    verb: "Approve and delete",
    command:
      count === 1 &&
      `fleet rollout approve composition/${compositions[0].name} -n ${compositions[0].namespace}`,
    action: { action: "approve", code },
    danger: true,
  };
  return h(
    "section.card.loss",
    { key: code, "aria-label": `Held deletion in ${names[0]}` },
    h(
      "header",
      h("h2", mark("held"), capital(summary)),
      h("button", { onclick: () => ask(question) }, "Approve…"),
    ),
    h(
      ".padded.columns",
      h("div", h("h3", "What would go"), listing),
      h(
        "div",
        h("h3", `From ${plural(count, "composition")}`),
        h(".names", compositions.map(compositionLink), others),
      ),
    ),
  );
}
