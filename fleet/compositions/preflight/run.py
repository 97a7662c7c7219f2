"""Goes through a cluster's symphonies, slices and compositions, in the order in which they act."""

from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER, Composition, Symphony, parse
from fleet.compositions.options import Options
from fleet.compositions.preflight.dry_run_client import DryRunClient
from fleet.compositions.preflight.environment import DryRunEnv, dry_run_env, key_of
from fleet.compositions.preflight.findings import Prediction, PreflightReport
from fleet.compositions.preflight.resources import Resources
from fleet.compositions.preflight.symphonies import dry_run_symphony
from fleet.compositions.preflight.syntheses import next_synthesis, read_targets
from fleet.compositions.slices.first_output import adopted, synthesis_in
from fleet.compositions.slices.model import parse_slice
from fleet.compositions.slices.store import is_needed
from fleet.compositions.target_name import target_of
from fleet.engine.partitions import Key
from fleet.engine.tasks import fan_out
from fleet.kube.config import Cluster
from fleet.kube.kinds import CRD, NAMESPACE, Obj
from fleet.kube.selectors import parse_selector

CONCURRENCY = 16
"""Compositions at a time."""

Progress = Callable[[int, int], None]


async def preflight(
    client: DryRunClient, cluster: Cluster, options: Options, progress: Progress = lambda done, total: None
) -> PreflightReport:
    """Raises KubeError if the cluster cannot be read."""
    # A cache would try for ever what is refused here.
    for kind in (COMPOSITION, SYNTHESIZER, SLICE, CRD, NAMESPACE):
        scope = options.composition_namespace if kind is SLICE else ""
        await client.list(kind, lambda _: None, namespace=scope, fields="metadata.name=-")
    report = PreflightReport()
    async with dry_run_env(client, cluster, options) as env:
        compositions = await _after_symphonies(env, report)
        await _go_through_slices(env, compositions, report)
        selector = parse_selector(options.composition_label_selector)
        in_scope = [c for c in compositions.values() if selector.matches(c.metadata.labels)]
        report.compositions = len(in_scope)
        for composition in filter(target_of, in_scope):
            key = key_of(COMPOSITION, composition.metadata)
            report.add(Prediction.WAIT, key, key, "it has a TargetCluster, which is not looked at here")
        await _examine(env, [each for each in in_scope if not target_of(each)], report, progress)
    order = list(Prediction)
    report.findings.sort(key=lambda finding: (order.index(finding.action), finding.root, finding.subject))
    return report


async def _after_symphonies(env: DryRunEnv, report: PreflightReport) -> dict[Key, Composition]:
    options = env.context.options
    compositions = {key_of(COMPOSITION, c.metadata): c for c in env.context.compositions.cache}
    members: defaultdict[str, list[Composition]] = defaultdict(list)
    for composition in compositions.values():
        if owner := composition.metadata.controller(SYMPHONY.kind):
            members[owner.uid].append(composition)

    def each(obj: Obj) -> None:
        symphony = parse(obj, Symphony)
        report.symphonies += 1
        for edited in dry_run_symphony(symphony, members[symphony.metadata.uid], report):
            compositions[key_of(COMPOSITION, edited.metadata)] = edited

    scope, labels = options.composition_namespace, options.composition_label_selector
    await env.client.list(SYMPHONY, each, namespace=scope, labels=labels)
    return compositions


async def _go_through_slices(
    env: DryRunEnv, compositions: dict[Key, Composition], report: PreflightReport
) -> None:
    """Adopts the first outputs that no status names, as a shard would, and reports the unused slices."""

    def each(obj: Obj) -> None:
        slice_ = parse_slice(obj)
        owner = compositions.get(slice_.owner)
        if owner and not owner.status.current_synthesis and (first := synthesis_in(slice_, owner.metadata)):
            compositions[slice_.owner] = replace(owner, status=adopted(owner.status, first))
        if slice_.owner.name and not is_needed(slice_, owner):
            report.add(
                Prediction.DELETE, key_of(SLICE, slice_.meta), slice_.owner, "no synthesis refers to it"
            )

    scope = env.context.options.composition_namespace
    await env.client.list(SLICE, each, namespace=scope, metadata_only=True)


async def _examine(
    env: DryRunEnv, compositions: list[Composition], report: PreflightReport, progress: Progress
) -> None:
    resources, damaged, done = Resources(env, report), set[str](), 0
    target_revision = await read_targets(env)

    async def predict(composition: Composition) -> None:
        nonlocal done
        if composition.metadata.deleting:
            await resources.delete(composition)
        elif not await resources.apply(composition):
            damaged.add(composition.metadata.uid)
        done += 1
        progress(done, len(compositions))

    async def schedule(composition: Composition) -> None:
        intact = composition.metadata.uid not in damaged
        if verdict := await next_synthesis(env, composition, target_revision(composition), intact=intact):
            key = key_of(COMPOSITION, composition.metadata)
            report.add(verdict[0], key, key, verdict[1])

    # Deletions come first, which is the worse case for a resource that another composition has too.
    living = [composition for composition in compositions if not composition.metadata.deleting]
    await fan_out(predict, (c for c in compositions if c.metadata.deleting), CONCURRENCY)
    await fan_out(predict, iter(living), CONCURRENCY)
    await fan_out(schedule, iter(living), CONCURRENCY)
