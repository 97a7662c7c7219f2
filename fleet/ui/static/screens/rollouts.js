import { toCompositions, toRollout } from "../address.js";
import { ask } from "../ask.js";
import { h } from "../dom.js";
import { capital, number, plural, sum } from "../format.js";
import { icon } from "../icons.js";
import {
  HEALTHS,
  badge,
  blank,
  card,
  compositionTable,
  forbidden,
  heading,
  healthBar,
  loading,
  meter,
  more,
  note,
  prose,
  table,
  tally,
  time,
} from "../parts.js";

const TONES = {
  Complete: "ready",
  Halted: "degraded",
  Waiting: "unknown",
  Paused: "paused",
  Superseded: "paused",
  Undone: "paused",
};

export const toneOf = (state) => TONES[state] ?? "progressing";
const stateBadge = (state) => state && badge(toneOf(state), state);
const counted = ({ healths, waiting }) =>
  tally([...healths, waiting], [...HEALTHS, "not reached"]) || "No compositions";

function unreadable(access, frame) {
  if (access === "loading") return loading();
  return (
    access === "forbidden" &&
    forbidden("rollouts", `list and watch Synthesizers, and ConfigMaps in ${frame.fleetNamespace}`)
  );
}

export function rollouts(screen, frame) {
  const row = (each) => [
    each.name,
    [
      h("a.name", { href: toRollout(each.name) }, each.name),
      h("p.message", capital(each.problem || each.message)),
    ],
    stateBadge(each.state),
    h(".progress", healthBar(each.healths, each.waiting), h("small", counted(each))),
  ];
  const list = () =>
    screen.rollouts.length
      ? h(
          "section.card",
          table(["Synthesizer", "State", "Compositions"], screen.rollouts.map(row), ["Compositions"]),
          more(screen.more),
        )
      : blank("rollouts", "No rollouts", "Each change of a Synthesizer shows here as it spreads.");
  return [
    heading({ title: "Rollouts", lead: "How far the last change of each synthesizer has come." }),
    unreadable(screen.access, frame) || list(),
  ];
}

export function rollout(screen, frame, name) {
  const above = h("a", { href: "/rollouts" }, "Rollouts");
  const instead =
    unreadable(screen.access, frame) ||
    (screen.access === "absent" && blank("search", "There is no such Synthesizer")) ||
    (screen.off &&
      blank("rollouts", "Its waves are switched off", "A change reaches every composition without a check."));
  if (instead) return [heading({ title: name, above }), instead];
  const version = (each, index) => [
    index,
    h("strong", each.generation),
    stateBadge(each.state),
    [each.what, each.image && h("p.message", h("code", each.image))],
    time(each.started),
  ];
  return [
    heading({
      title: name,
      above,
      beside: stateBadge(screen.state),
      lead: prose(`${capital(screen.message)}.`),
      actions: actions(screen, frame),
    }),
    screen.problem && h("p.problem", screen.problem),
    card(
      screen.waves.length ? "Waves" : "Compositions",
      h("a.link", { href: toCompositions({ synthesizer: name }) }, "All its compositions"),
      h(
        ".padded",
        screen.waves.length > 0 &&
          h(
            "ol.waves",
            screen.waves.map((each, index) => wave(each, index + 1, screen.state)),
          ),
        h(".progress.large", healthBar(screen.healths, screen.waiting), h("small", counted(screen))),
      ),
    ),
    screen.waves.length > 0 &&
      card(
        "Failing or not ready yet",
        screen.failing.length > 0 && number(screen.failing.length + screen.moreFailing),
        screen.failing.length ? compositionTable(screen.failing) : note("None that this change has reached."),
        more(screen.moreFailing),
      ),
    card(
      "Versions",
      null,
      table(["Generation", "State", "Change", "Started"], screen.history.map(version), ["Started"]),
    ),
  ];
}

function wave({ when, goal, size, reached }, position, state) {
  const tone = { past: "ready", now: toneOf(state), next: "waiting" }[when];
  const word = { past: "Passed", now: state, next: "To come" }[when];
  const extent = size == null ? "A ring" : `${number(reached)} of ${number(size)} reached`;
  return h(
    "li",
    { class: tone, "aria-current": when === "now" && "step" },
    h(".line", h("span.dim", `Wave ${position}`), badge(tone, word)),
    h("strong", size != null && h("small", "up to "), goal),
    meter(size ? reached / size : Number(when === "past"), extent),
    h("small", extent),
  );
}

function actions(screen, { namespaces, fleetNamespace }) {
  const { name, generation, state, healths, waiting, input, isRolling, canPause, canResume, undoTo } = screen;
  const seen = { resume: { halted: state === "Halted", input }, undo: { to: undoTo } };
  const home = fleetNamespace === "fleet-system" ? "" : ` --namespace ${fleetNamespace}`;
  const beyond =
    namespaces.length > 0 &&
    h("p", "This acts on every namespace. The page counts only the compositions that it shows.");
  const button = (action, body, danger) => {
    const verb = capital(action);
    const question = {
      title: `${verb} the rollout of ${name}?`,
      body: [h("p", body), beyond],
      command: `fleet rollout ${action} ${name}${home}`,
      action: { action, synthesizer: name, generation, ...seen[action] },
    };
    return h(
      "button",
      { key: action, onclick: () => ask({ ...question, verb, danger }) },
      icon(action),
      verb,
    );
  };
  const onwards = isRolling
    ? `The change goes on towards ${plural(waiting, "further composition")}.`
    : "The next change will roll out as usual.";
  return [
    canPause &&
      button(
        "pause",
        "This change, and later ones, will reach no further composition until you resume. Those that have it keep it.",
      ),
    canResume &&
      button(
        "resume",
        onwards + (state === "Halted" ? " If the cause of the halt is still there, it halts again." : ""),
      ),
    undoTo != null &&
      button(
        "undo",
        `This writes the spec of generation ${undoTo} into the Synthesizer. It goes first, and without waves, to the ` +
          `${plural(sum(healths), "composition")} that the change has reached. A GitOps tool that owns the Synthesizer would revert it.`,
        true,
      ),
  ];
}
