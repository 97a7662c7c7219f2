"""Runs a RivvenCluster, and clears up after one."""

import base64
import secrets
import time

from msgspec.structs import replace

from fleet import ApiError, Context, Controller, NotOwned, PermanentError
from fleet.rivven import releases
from fleet.rivven.api import ClusterSpec, Obj, RivvenCluster
from fleet.rivven.broker import TOKEN_KEY
from fleet.rivven.broker_client import BrokerClient, addresses
from fleet.rivven.manifests import Manifests, is_clustered, keep_storage
from fleet.rivven.naming import MANAGER, VERSION_LABEL, child_name, is_claim_of, selector
from fleet.rivven.spec import Findings, read_spec
from fleet.rivven.status import report
from fleet.rivven.survey import Survey, is_needed, survey
from fleet.rivven.validation import LONGEST_NAME

KEEP_VOLUMES = "fleet.reconciler/keep-volumes"

_STATEFUL_SET, _CLAIM, _POD = "apps/v1/StatefulSet", "v1/PersistentVolumeClaim", "v1/Pod"
_FIXED_STORAGE = "storage cannot change once the StatefulSet exists, so the old settings stay"
_SURVEY_SECONDS = 10


async def reconcile(cluster: RivvenCluster, ctx: Context) -> None:
    name = cluster.metadata.name
    live = await ctx.get(_STATEFUL_SET, child_name(name))
    brokers = live if _controls(cluster, live) else None
    spec, findings = await _read_spec(cluster, ctx, live)
    failure, message = "InvalidSpec", f"invalid spec: {'; '.join(findings.faults)}"
    if not findings.faults:
        failure, message = "Unsupported", "; ".join(releases.unsupported(spec))
    found = Survey(spec.replicas, leader=0 if brokers and not is_clustered(brokers) else None)
    if message:
        report(cluster, ctx, brokers, spec.replicas, found, [message, *findings.warnings.values()], failure)
        raise PermanentError(message)
    manifests = Manifests(name, spec)
    claims, as_wanted = keep_storage(manifests.claim_templates(), live)
    warnings = findings.warnings | ({"StorageUnchanged": _FIXED_STORAGE} if brokers and not as_wanted else {})
    for reason, warning in warnings.items():
        if warning not in (cluster.status.message or ""):
            ctx.event(reason, warning, warning=True)
    try:
        seed_ip, token_uid, token = await _apply_surroundings(ctx, manifests)
        present = brokers["spec"]["replicas"] if brokers else 0
        found = await survey(spec, await _client(cluster, ctx, spec, token), present)
        sized = Manifests(name, replace(spec, replicas=found.replicas))
        brokers = await ctx.apply(sized.stateful_set(claims, seed_ip, token_uid))
        if spec.pod_disruption_budget.enabled:
            await ctx.apply(manifests.disruption_budget())
    except Exception as error:
        failure, problem = _diagnose(error)
        if is_needed(spec):
            found.pending = found.pending or {"Unknown": "the brokers' state is not known"}
        report(cluster, ctx, brokers, spec.replicas, found, [problem, *warnings.values()], failure)
        raise
    report(cluster, ctx, brokers, spec.replicas, found, list(warnings.values()))
    if is_needed(spec):
        # No event tells of an election. The longer the status has stood, the less likely one is.
        changed = None if ctx.status_changed else cluster.status.last_updated
        ctx.requeue(min(1 + (abs(time.time() - changed.timestamp()) if changed else 0), _SURVEY_SECONDS))


async def _read_spec(cluster: RivvenCluster, ctx: Context, live: Obj | None) -> tuple[ClusterSpec, Findings]:
    """What the spec leaves open stays as it runs, also if someone has deleted the StatefulSet."""
    name = cluster.metadata.name
    if live:
        clustered = is_clustered(live)
    else:
        live = await ctx.get("v1/Service", child_name(name))
        clustered = await ctx.get("v1/Service", child_name(name, "seed")) is not None
    version = live["metadata"].get("labels", {}).get(VERSION_LABEL, "") if live else ""
    return read_spec(name, cluster.spec, running_version=version, clustered=clustered)


async def _apply_surroundings(ctx: Context, manifests: Manifests) -> tuple[str, str, str]:
    """Returns the seed's IP address, the uid of the token's Secret and the token, if there are any."""
    await ctx.apply(manifests.config_map())
    await ctx.apply(manifests.headless_service())
    await ctx.apply(manifests.service())
    if manifests.spec.replicas == 1:
        return "", "", ""
    secret = await ctx.create(manifests.token_secret(secrets.token_hex(32)))
    token = base64.b64decode(secret.get("data", {}).get(TOKEN_KEY, "")).decode(errors="replace").strip()
    return (await ctx.apply(manifests.seed_service()))["spec"]["clusterIP"], secret["metadata"]["uid"], token


async def _client(cluster: RivvenCluster, ctx: Context, spec: ClusterSpec, token: str) -> BrokerClient:
    meta = cluster.metadata
    pods = await ctx.list(_POD, labels=_labels(meta.name)) if is_needed(spec) else []
    return BrokerClient(meta.name, meta.namespace, addresses(meta.name, pods), spec.tls.enabled, token)


def _labels(name: str) -> str:
    return ",".join(f"{key}={value}" for key, value in selector(name).items())


def _diagnose(error: Exception) -> tuple[str, str]:
    """The reason for the phase Failed, if waiting will not help, and what to say."""
    if isinstance(error, NotOwned):
        return "NotOwned", f"{error}, so it is left alone"
    if isinstance(error, ApiError):
        # A field of the wrong type in what is passed through comes back as a 500.
        rejected = error.code in (400, 422) or "failed to create typed patch object" in error.message
        return "Rejected" if rejected else "", f"a child cannot be written: {error}"
    return "", "a child cannot be written; the Events say why"


async def cleanup(cluster: RivvenCluster, ctx: Context) -> None:
    meta = cluster.metadata
    if len(meta.name) > LONGEST_NAME:
        return  # It never had a claim, and its name may not even fit in a selector.
    if meta.annotations.get(KEEP_VOLUMES, "").strip().lower() != "false" or "orphan" in meta.finalizers:
        return
    if brokers := await ctx.get(_STATEFUL_SET, child_name(meta.name), fresh=True):
        if not _controls(cluster, brokers):
            return  # The claims of that name are this StatefulSet's, which lives on.
        await ctx.delete(brokers)  # First, or it would make the claims of its pending Pods anew.
    for claim in await ctx.list(_CLAIM, labels=_labels(meta.name)):
        if is_claim_of(meta.name, claim["metadata"]["name"]):
            await ctx.delete(claim)


def _controls(cluster: RivvenCluster, obj: Obj | None) -> bool:
    references = obj["metadata"].get("ownerReferences", ()) if obj else ()
    return any(reference["uid"] == cluster.metadata.uid for reference in references)


controller = Controller(
    RivvenCluster,
    reconcile,
    cleanup=cleanup,
    owns=["v1/ConfigMap", "v1/Service", "v1/Secret", _STATEFUL_SET, "policy/v1/PodDisruptionBudget"],
    needs={_CLAIM: ["list", "delete"], _POD: ["list"]},
    name=MANAGER,
    finalizer="rivven.hupe1980.github.io/cluster-finalizer",
    resync=300,
    backoff=(30, 600),
)
