"""Goes through a cluster's symphonies, slices and compositions, in the order in which they act."""

from collections import defaultdict
from collections.abc import Callable

from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER, Composition, Symphony, parse
from fleet.compositions.options import Options
from fleet.compositions.slice_store import is_needed
from fleet.compositions.slices import parse_slice
from fleet.compositions.takeover.dry_client import DryClient
from fleet.compositions.takeover.findings import Action, Forecast
from fleet.compositions.takeover.resources import Resources
from fleet.compositions.takeover.stand import Stand, key_of, stand
from fleet.compositions.takeover.symphonies import conduct
from fleet.compositions.takeover.syntheses import outlook, read_courses
from fleet.engine.meter import fan_out
from fleet.engine.partitions import Key
from fleet.kube.config import Cluster
from fleet.kube.kinds import CRD, NAMESPACE, Obj
from fleet.kube.selectors import parse_selector

WIDTH = 16
"""Compositions at a time."""

Progress = Callable[[int, int], None]


async def preflight(
    client: DryClient, cluster: Cluster, options: Options, progress: Progress = lambda done, total: None
) -> Forecast:
    """Raises KubeError if the cluster cannot be read."""
    # A cache would try for ever what is refused here.
    for kind in (COMPOSITION, SYNTHESIZER, SLICE, CRD, NAMESPACE):
        scope = options.composition_namespace if kind is SLICE else ""
        await client.list(kind, lambda _: None, namespace=scope, fields="metadata.name=-")
    forecast = Forecast()
    async with stand(client, cluster, options) as parts:
        compositions = await _after_symphonies(parts, forecast)
        await _spare_slices(parts, compositions, forecast)
        selector = parse_selector(options.composition_label_selector)
        in_scope = [c for c in compositions.values() if selector.matches(c.metadata.labels)]
        forecast.compositions = len(in_scope)
        await _examine(parts, in_scope, forecast, progress)
    order = list(Action)
    forecast.findings.sort(key=lambda finding: (order.index(finding.action), finding.root, finding.subject))
    return forecast


async def _after_symphonies(parts: Stand, forecast: Forecast) -> dict[Key, Composition]:
    options = parts.context.options
    compositions = {key_of(COMPOSITION, c.metadata): c for c in parts.context.compositions.cache}
    members: defaultdict[str, list[Composition]] = defaultdict(list)
    for composition in compositions.values():
        if owner := composition.metadata.controller(SYMPHONY.kind):
            members[owner.uid].append(composition)

    def each(obj: Obj) -> None:
        symphony = parse(obj, Symphony)
        forecast.symphonies += 1
        for edited in conduct(symphony, members[symphony.metadata.uid], forecast):
            compositions[key_of(COMPOSITION, edited.metadata)] = edited

    scope, labels = options.composition_namespace, options.composition_label_selector
    await parts.client.list(SYMPHONY, each, namespace=scope, labels=labels)
    return compositions


async def _spare_slices(parts: Stand, compositions: dict[Key, Composition], forecast: Forecast) -> None:
    def each(obj: Obj) -> None:
        slice_ = parse_slice(obj)
        if slice_.owner.name and not is_needed(slice_, compositions.get(slice_.owner)):
            forecast.add(Action.DELETE, key_of(SLICE, slice_.meta), slice_.owner, "no synthesis refers to it")

    scope = parts.context.options.composition_namespace
    await parts.client.list(SLICE, each, namespace=scope, metadata_only=True)


async def _examine(
    parts: Stand, compositions: list[Composition], forecast: Forecast, progress: Progress
) -> None:
    resources, damaged, done = Resources(parts, forecast), set[str](), 0
    course_of = await read_courses(parts)

    async def visit(composition: Composition) -> None:
        nonlocal done
        if composition.metadata.deleting:
            await resources.delete(composition)
        elif not await resources.apply(composition):
            damaged.add(composition.metadata.uid)
        done += 1
        progress(done, len(compositions))

    async def schedule(composition: Composition) -> None:
        intact = composition.metadata.uid not in damaged
        if verdict := await outlook(parts, composition, course_of(composition), intact=intact):
            key = key_of(COMPOSITION, composition.metadata)
            forecast.add(verdict[0], key, key, verdict[1])

    # Deletions come first, which is the worse case for a resource that another composition has too.
    living = [composition for composition in compositions if not composition.metadata.deleting]
    await fan_out(visit, (c for c in compositions if c.metadata.deleting), WIDTH)
    await fan_out(visit, iter(living), WIDTH)
    await fan_out(schedule, iter(living), WIDTH)
