import { toCompositions, toRollout } from "../address.js";
import { h } from "../dom.js";
import { capital, plural, sum } from "../format.js";
import { icon } from "../icons.js";
import {
  badge,
  blank,
  card,
  compositionLink,
  filterLink,
  forbidden,
  heading,
  loading,
  mark,
  more,
  note,
  prose,
  statusOf,
  time,
} from "../parts.js";
import { lossCard } from "./held.js";

const INPUT_TONES = { present: "ready", missing: "degraded", unbound: "degraded", unreadable: "paused" };
const ACTION_TONES = { create: "ready", delete: "degraded", release: "unknown" };

export function composition({ access, row, loss, detail }, _, namespace, name) {
  const above = [
    h("a", { href: "/compositions" }, "Compositions"),
    icon("next"),
    filterLink("tenant", namespace),
  ];
  const top = heading({ title: name, above, beside: row && statusOf(row) });
  if (access === "loading") return [top, loading()];
  if (access === "forbidden")
    return [top, forbidden(`the namespace ${namespace}`, "list and watch its compositions")];
  if (access === "absent")
    return [
      top,
      blank("search", "There is no such composition", "It was deleted, or has yet to be created."),
    ];
  return [top, facts(row, detail), loss && lossCard(loss), details(detail)];
}

function details(detail) {
  if (!detail) return loading("Looking at its resources");
  if (detail.problem) return blank("offline", "Its details cannot be read", detail.problem);
  return [
    detail.causes.length > 0 && card("Why", null, h(".padded", causeTree(detail.causes))),
    h(
      ".columns.uneven",
      h(".stack", resources(detail), changes(detail)),
      h(".stack", inputs(detail), events(detail)),
    ),
  ];
}

function facts(row, detail) {
  const fact = (title, value) => value && h("div", { key: title }, h("dt", title), h("dd", value));
  const labels = Object.entries(row.labels).filter(([key]) => key !== "fleet.reconciler/partition");
  const label = ([key, value]) =>
    h("a.chip", { href: toCompositions({ selector: `${key}=${value}` }) }, h("span", `${key}=${value}`));
  return h(
    "dl.facts",
    fact(
      "Synthesizer",
      row.synthesizer && h("a.link", { href: toRollout(row.synthesizer) }, row.synthesizer),
    ),
    fact("Cluster", filterLink("cluster", row.cluster)),
    fact(row.health === "ready" ? "Became ready" : "Not ready since", time(row.since)),
    fact("Created", time(row.created)),
    fact("Shard", detail?.shard),
    fact("Depends on", detail?.dependsOn?.length > 0 && h(".chips", detail.dependsOn.map(compositionLink))),
    fact("Labels", labels.length > 0 && h(".chips", labels.map(label))),
  );
}

const causeTree = (causes) =>
  h(
    "ul.tree.causes",
    causes.map(({ message, values, because }) =>
      h(
        "li",
        h("p", prose(message.replace(/^(its?|the|an?|no) /, capital))),
        Object.entries(values).map(([path, value]) => h("p", h("code", `${path} = ${value}`))),
        because.length > 0 && causeTree(because),
      ),
    ),
  );

function resources({ groups, outputProblem }) {
  const resource = ({ kind, name, health, reason, pods }) =>
    h(
      "li",
      h(
        ".line",
        mark(health),
        h("span.dim", kind),
        h("strong", name),
        health !== "ready" && h("span.state", { class: health }, capital(health)),
      ),
      reason && h("p.reason", prose(reason)),
      pods.length > 0 &&
        h(
          "ul.tree",
          pods.map((pod) => h("li", h("p.reason", pod))),
        ),
    );
  const group = (each) => [
    groups.length > 1 && h("h3", `Readiness group ${each.group}`),
    h("ul.tree", each.resources.map(resource)),
    more(each.more),
  ];
  const count = sum(groups.map((each) => each.resources.length + each.more));
  return card(
    "Resources",
    count > 0 && count,
    count ? h(".padded", groups.map(group)) : note(capital(outputProblem || "it has no output yet"), "."),
  );
}

function changes({ changes, outputProblem }) {
  if (!changes)
    return card(
      "Last synthesis",
      null,
      note(outputProblem ? "Its output cannot be read." : "None has finished yet."),
    );
  const field = ({ path, old, new: now }) =>
    h(
      ".field",
      h("code.dim", path),
      old && h("del", h("span", "- "), old),
      now && h("ins", h("span", "+ "), now),
    );
  const change = ({ action, kind, name, count, fields, moreFields }) =>
    h(
      "li",
      h(
        ".line",
        h("span.badge", { class: ACTION_TONES[action] ?? "progressing" }, capital(action)),
        h("span.dim", kind),
        h("strong", name || `× ${count}`),
      ),
      fields.map(field),
      moreFields && h("small", "And more fields."),
    );
  const { time: when, reasons, resources, hidden } = changes;
  return card(
    "Last synthesis",
    time(when),
    reasons.length > 0 && note(`${capital(reasons.join("; "))}.`),
    resources?.length
      ? h("ul.rows", resources.map(change))
      : note(resources ? "It changed no resource." : "The output before it is no longer stored."),
    hidden &&
      note("Values are hidden, since they may come from a Secret that has changed or that you may not read."),
  );
}

function inputs({ inputs, env }) {
  const input = ({ key, kind, namespace, name, state, optional }) =>
    h(
      "li",
      h(
        ".line",
        h("strong", key),
        badge(optional && state !== "present" ? "paused" : INPUT_TONES[state], capital(state)),
      ),
      h(
        "p.dim",
        [kind, [namespace, name].filter(Boolean).join("/"), optional && "(optional)"]
          .filter(Boolean)
          .join(" "),
      ),
    );
  const variable = ({ name, value }) => h("li", h("code", `${name}=${value}`));
  return card(
    "Inputs",
    null,
    inputs.length + env.length ? h("ul.rows", inputs.map(input), env.map(variable)) : note("It has none."),
  );
}

function events({ events, eventAccess }) {
  const event = ({ time: when, kind, name, type, reason, message, times }) =>
    h(
      "li",
      h(".line", type === "Warning" && mark("degraded"), h("strong", reason), h("small.end", time(when))),
      h("p", prose(message)),
      h("small", `${kind} ${name}`, times > 1 && ` · ${plural(times, "time")}`),
    );
  const none = { forbidden: "You may not read them.", loading: "Loading…" }[eventAccess] ?? "None lately.";
  return card("Events", null, events.length ? h("ul.rows", events.map(event)) : note(none));
}
