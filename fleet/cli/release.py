"""`fleet release`."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import typer
import uvloop

from actors.leases import is_held
from fleet import rivven
from fleet.cli.columns import columns
from fleet.cli.flags import ClusterFlags, OutputFlag, flag, names
from fleet.cli.subjects import advising
from fleet.compositions.api import COMPOSITION, Composition, parse
from fleet.compositions.api import FINALIZER as ENO_FINALIZER
from fleet.compositions.dependencies import REMOTE
from fleet.compositions.diff.cleanup import remove_diff_requests
from fleet.compositions.rollouts.members import BEFORE
from fleet.compositions.rollouts.record import LABEL as ROLLOUT_RECORD
from fleet.compositions.set_member import LEAVING, SET, STAMP
from fleet.compositions.slices.adoption import adopt_first_outputs
from fleet.compositions.slices.first_output import FIRST_SYNTHESIS
from fleet.compositions.slices.history import HISTORY
from fleet.compositions.slices.hook_progress import HOOKS
from fleet.compositions.slices.job_outcomes import RUNS
from fleet.compositions.slices.ready_times import round_ready_times
from fleet.compositions.slices.unsealing import unseal_slices
from fleet.compositions.status.deletion_hold import APPROVED, REMOVED
from fleet.compositions.symphonies.variations import MEMBER
from fleet.compositions.target_name import TARGET, asked_for, target_of
from fleet.custom.owned_cache import CHILD_LABEL
from fleet.engine.apply.owner_claims import MARKS, RELEASED
from fleet.engine.pause import ALL_PAUSED, PAUSED
from fleet.engine.release import Released, Traces, release
from fleet.errors import UserError
from fleet.kube import lease
from fleet.kube.access import advice
from fleet.kube.client import Client, connect
from fleet.kube.config import Cluster
from fleet.kube.errors import KubeError, NotFound
from fleet.kube.kinds import LEASE, Obj
from fleet.kube.lease_liveness import watch_renewals
from fleet.logs import printable

_SHOWN = 50

_flag = partial(flag, "Release")


def command(
    cluster: ClusterFlags,
    dry_run: Annotated[bool, _flag("Only say what would be released.", None, "--dry-run")] = False,
    for_eno: Annotated[bool, _flag("Leave the finalizer that Eno uses too.", None, "--for-eno")] = False,
    for_downgrade: Annotated[
        bool, _flag("Only unseal, and leave the rest to an older Fleet.", None, "--for-downgrade")
    ] = False,
    finalizers: Annotated[
        list[str] | None, _flag("Finalizers that your own controllers gave a name.", "NAME,...")
    ] = None,
    remote_kubeconfig: Annotated[str | None, _flag("Another cluster that has resources.", "FILE")] = None,
    qps: Annotated[float, flag("Cluster", "Requests a second; 0 is no limit.", "N", min=0)] = 0,
    output: OutputFlag = "text",
) -> None:
    """Remove Fleet's finalizers, labels and annotations from every object. It deletes nothing of yours.

    It also unseals the Secrets in slices, which Eno and older Fleets cannot read otherwise.
    It refuses while a Fleet is running, and is safe to repeat. It exits 1 if anything was left.
    """
    traces = Traces(
        marks=MARKS
        | {
            RELEASED,
            REMOTE,
            MEMBER,
            CHILD_LABEL,
            PAUSED,
            ALL_PAUSED,
            APPROVED,
            REMOVED,
            FIRST_SYNTHESIS,
            HISTORY,
            RUNS,
            HOOKS,
            SET,
            STAMP,
            TARGET,
            LEAVING,
            BEFORE,
            ROLLOUT_RECORD,
        },
        finalizers={rivven.controller.finalizer, *names(finalizers), *([] if for_eno else [ENO_FINALIZER])},
    )
    clusters = [cluster.cluster(), *([Cluster(remote_kubeconfig).resolved()] if remote_kubeconfig else [])]
    outcome = uvloop.run(_release(clusters, None if for_downgrade else traces, qps, dry_run, for_eno))
    report = summarize(outcome, dry_run)
    print(json.dumps(report, indent=2) if output == "json" else "\n".join(map(printable, describe(report))))
    raise typer.Exit(1 if report["problems"] else 0)


async def _release(
    clusters: list[Cluster], traces: Traces | None, qps: float, dry_run: bool, for_eno: bool
) -> Released:
    outcome = Released()

    async def work(client: Client) -> None:
        if not dry_run:
            await adopt_first_outputs(client, outcome)
        # Until its status names it, that mark is all that tells of a first output.
        kept = {FIRST_SYNTHESIS} if outcome.problems else set()
        await unseal_slices(client, outcome, dry_run=dry_run)
        if for_eno and not dry_run:
            await round_ready_times(client, outcome)
        if traces:
            await release(client, Traces({*traces.marks} - kept, traces.finalizers), outcome, dry_run=dry_run)
            await remove_diff_requests(client, outcome, dry_run=dry_run)

    if for_eno or traces is None:
        async with advising(clusters[0]) as hub:
            await refuse_if_targeted(hub)
    # A Fleet may also have started meanwhile, and then puts its marks back.
    for step in (refuse_if_running, work, refuse_if_running):
        for cluster in clusters:
            async with connect(cluster, qps=qps) as client:
                try:
                    await step(client)
                except KubeError as error:
                    raise UserError(advice(error, client)) from None
    return outcome


async def refuse_if_running(client: Client) -> None:
    """Any Fleet counts, whatever its `--namespace`: a mark does not say which of them made it."""
    _, running = await watch_renewals(partial(_leases, client), is_held)
    if running:
        raise UserError(
            f"a Fleet is running with --namespace {min(running)[0]}; stop or uninstall it first, "
            "and if it was killed, wait until its Leases have run out"
        )


async def refuse_if_targeted(client: Client) -> None:
    targeted: list[str] = []

    def collect(obj: Obj) -> None:
        composition = parse(obj, Composition)
        if target_of(composition) or asked_for(composition.metadata):
            targeted.append(f"{composition.metadata.namespace}/{composition.metadata.name}")

    with suppress(NotFound):
        await client.list(COMPOSITION, collect, not_older_than=None)
    if targeted:
        raise UserError(
            f"{len(targeted):,} compositions have a TargetCluster, such as {min(targeted)}; Eno and older "
            "Fleets would apply their next output to this cluster, so delete them first"
        )


async def _leases(client: Client) -> dict[tuple[str, str], lease.Lease]:
    listed = await client.items(LEASE, labels=lease.LABEL, metadata_only=True)
    return {
        (namespace, found.name): found
        for namespace in sorted({obj["metadata"]["namespace"] for obj in listed})
        for found in await lease.Leases(client, namespace, timeout=30).list()
    }


def summarize(outcome: Released, dry_run: bool) -> dict[str, Any]:
    return {
        "dryRun": dry_run,
        "released": dict(sorted(Counter(kind.resource for kind, _, _ in outcome.objects).items())),
        "unsealed": outcome.unsealed,
        "unblocked": [key._asdict() for key in sorted(outcome.unblocked)],
        "problems": dict(sorted(outcome.problems.items())),
    }


def describe(report: dict[str, Any]) -> Iterator[str]:
    yield from columns(("KIND", "OBJECTS"), list(report["released"].items()))
    total = sum(report["released"].values())
    yield f"{'Would release' if report['dryRun'] else 'Released'} {total:,} object{'s' * (total != 1)}."
    if count := report["unsealed"]:
        verb = "Would unseal" if report["dryRun"] else "Unsealed"
        yield f"{verb} the Secrets in {count:,} slice{'s' * (count != 1)}."
    unblocked = ["{kind} {namespace}/{name}".format(**key) for key in report["unblocked"]]
    problems = [f"{what}: {why}" for what, why in report["problems"].items()]
    for title, lines in (
        ("Already deleted, and no longer held back for Fleet's clean-up:", unblocked),
        ("Not released; mend the cause and run this again:", problems),
    ):
        if lines:
            yield title
            yield from (f"  {line}" for line in lines[:_SHOWN])
        if len(lines) > _SHOWN:
            yield f"  and {len(lines) - _SHOWN:,} more, which -o json lists"
