import { toCompositions } from "../address.js";
import { h } from "../dom.js";
import { capital, number, plural, sum } from "../format.js";
import {
  badge,
  blank,
  card,
  forbidden,
  heading,
  healthBar,
  loading,
  meter,
  more,
  note,
  table,
  tally,
  time,
} from "../parts.js";

export function shards(screen, frame) {
  const owned = screen.partitions - screen.unowned;
  const lead =
    screen.shards.length > 0 &&
    `${number(owned)} of ${number(screen.partitions)} partitions have an owner, among ${plural(screen.shards.length, "shard")}.`;
  return [
    heading({ title: "Shards and clusters", lead }),
    card("Shards", null, shardTable(screen, frame)),
    card("Clusters", null, clusterTable(screen), more(screen.moreClusters)),
    screen.access === "ok" && h(".columns", moves(screen), limits(screen)),
  ];
}

function shardTable({ access, shards }, frame) {
  if (access === "loading") return loading();
  if (access === "forbidden") return forbidden("the shards", `list Leases in ${frame.fleetNamespace}`);
  if (!shards.length) return blank("shards", "No shard is running");
  const full = Math.max(1, ...shards.map((shard) => shard.load));
  const row = ({ name, ready, load, partitions, objects, busy, host, pid }) => [
    name,
    [h("strong", name), h("p.message", `${host}, process ${pid}`)],
    ready ? badge("ready") : badge("progressing", "Starting"),
    h(".line", meter(load / full, "Load"), load.toFixed(2)),
    number(partitions),
    number(objects),
    `${Math.round(busy * 100)}%`,
  ];
  return table(["Shard", "State", "Load", "Partitions", "Objects", "Busy"], shards.map(row), [
    "Objects",
    "Busy",
  ]);
}

function clusterTable({ clusterAccess, clusters }) {
  if (clusterAccess === "loading") return loading();
  if (clusterAccess === "forbidden") return forbidden("the clusters", "list and watch TargetClusters");
  if (!clusters.length) return note("There is no TargetCluster, so all resources go to one cluster.");
  const row = ({ name, status, error, version, shard, healths }) => [
    name,
    [
      h("a.name", { href: toCompositions({ cluster: name }) }, name),
      error && h("p.message", { title: error }, error),
    ],
    badge(error ? "degraded" : status === "Pending" ? "progressing" : "ready", status),
    version,
    shard,
    h(".progress", healthBar(healths), h("small", sum(healths) ? tally(healths) : "None")),
  ];
  return table(["Cluster", "Reach", "Version", "Shard", "Compositions"], clusters.map(row), [
    "Version",
    "Shard",
    "Compositions",
  ]);
}

function moves({ moves }) {
  const move = ({ time: when, source, target, partitions }) =>
    h(
      "li",
      h(
        ".line",
        h("strong", plural(partitions, "partition")),
        `from ${source} to ${target}`,
        h("small.end", time(when)),
      ),
    );
  return card(
    "Moves",
    null,
    moves.length ? h("ul.rows", moves.map(move)) : note("No partition has moved while this page was served."),
  );
}

function limits({ limits }) {
  const limit = ([name, { size, used, waiting }]) =>
    h(
      "li",
      h(
        ".line",
        h("strong", capital(name)),
        h("small.end", `${number(used)} of ${number(size)} in use, ${number(waiting)} waiting`),
      ),
      meter(used / size, name),
    );
  const all = Object.entries(limits);
  return card("Concurrency", null, all.length ? h("ul.rows", all.map(limit)) : note("No limit is in force."));
}
