import { here, toCompositions, toRollout } from "../address.js";
import { cells } from "../cells.js";
import { h } from "../dom.js";
import { capital, number, plural, sum } from "../format.js";
import { icon } from "../icons.js";
import { HEALTHS, blank, card, heading, healthBar, mark, more, note, prose, time } from "../parts.js";
import { toneOf } from "./rollouts.js";

export function overview(screen, frame) {
  const { by, names, counts, healths } = screen;
  if (!frame.total) {
    return [
      heading({ title: "Overview" }),
      blank(
        "compositions",
        "No compositions yet",
        prose("Apply one with `kubectl`, and it appears here at once."),
      ),
    ];
  }
  const hit = counts.filter(([degraded, unknown]) => degraded + unknown).length;
  const lead = frame.broken
    ? `${number(frame.broken)} of ${plural(frame.total, "composition")} ${frame.broken === 1 ? "is" : "are"} broken, in ${plural(hit, by)}.`
    : `Nothing is broken among ${plural(frame.total, "composition")}.`;
  const choice = (value, title) =>
    h("a", { href: here({ by: value }), "aria-current": (value || "tenant") === by && "true" }, title);
  return [
    heading({ title: "Overview", lead }),
    h(
      ".figures",
      HEALTHS.map((health, index) => figure(health, healths[index], sum(healths))),
    ),
    card(
      `${capital(by)}s`,
      [
        number(names.length),
        screen.hasClusters && h(".switch", choice("", "Tenants"), choice("cluster", "Clusters")),
      ],
      h(".padded", cells(by, names, counts)),
    ),
    h(".columns", causes(screen), waiting(screen, frame)),
  ];
}

function figure(health, count, total) {
  const share = (100 * count) / total;
  return h(
    "a.figure",
    { href: toCompositions({ health }), class: count ? health : "none" },
    h("span.word", icon(health), capital(health)),
    h("strong", number(count)),
    count > 0 && h("small", share < 0.1 ? "<0.1%" : `${Math.floor(share * 10) / 10}%`),
  );
}

const item = (href, tone, title, text, end) =>
  h(
    "li",
    { key: href + title },
    h(
      href ? "a.item" : ".item",
      { href },
      mark(tone),
      h("div", h("strong", title), text),
      end,
      href && icon("next"),
    ),
  );

function causes({ causes, moreCauses }) {
  const cause = ({ cause, count, health, tenants, since }) => {
    const [status, ...rest] = cause.split(": ");
    const extent = h("small", `In ${plural(tenants, "tenant")}`, since && [" · first ", time(since)]);
    return item(
      toCompositions({ cause }),
      health,
      status,
      [h("p", prose(rest.join(": "))), extent],
      h("span.amount", number(count)),
    );
  };
  return card(
    "Errors by cause",
    null,
    causes.length ? h("ul", causes.map(cause)) : blank("ready", "No errors"),
    more(moreCauses),
  );
}

function waiting({ rollouts, rolloutAccess, moreRollouts, away, holds }, frame) {
  const items = [
    ...rollouts.map((each) =>
      item(toRollout(each.name), toneOf(each.state), `Rollout of ${each.name}: ${each.state}`, [
        h("p", prose(capital(each.message))),
        healthBar(each.healths, each.waiting),
      ]),
    ),
    frame.held > 0 &&
      item(
        "/held",
        "held",
        plural(frame.held, "held deletion"),
        h("p", "Nothing goes until someone approves."),
      ),
    ...away.map((each) =>
      item("/shards", "unknown", `Cluster ${each.name}: ${each.status}`, h("p", each.error)),
    ),
    ...holds.map((each) =>
      item("", "paused", `${number(each.count)} held: ${each.cause}`, h("p", prose(each.reason))),
    ),
  ].filter(Boolean);
  return card(
    "Rollouts and holds",
    null,
    items.length ? h("ul", items) : blank("ready", "Nothing waits for you"),
    more(moreRollouts, "rollouts"),
    rolloutAccess === "forbidden" && note("Rollouts are left out, since you may not read them."),
  );
}
