"""How far the Jobs of a composition have come. A TTL removes a Job, and must not make it run again."""

from collections.abc import Iterable, Mapping
from enum import StrEnum

import msgspec

from fleet.compositions.api import ResourceState
from fleet.compositions.slices.model import Slice, StoredResource
from fleet.kube.kinds import Obj, group_of

RUNS = "fleet.reconciler/jobs"
"""An annotation on a slice: the outcome of each of its Jobs, by the manifest's hash before overrides."""

TTL = "ttlSecondsAfterFinished"


class JobOutcome(StrEnum):
    STARTED = "Started"
    """It was created. Within one synthesis the slice's status shows that, so it costs no write."""
    COMPLETE = "Complete"
    FAILED = "Failed"


FINISHED = (JobOutcome.COMPLETE, JobOutcome.FAILED)


def is_job(resource: StoredResource) -> bool:
    return resource.kind == "Job" and group_of(resource.api_version) == "batch" and not resource.patch


def has_ttl(job: Obj) -> bool:
    return isinstance(spec := job.get("spec"), dict) and spec.get(TTL) is not None


def run_of(live: Obj) -> JobOutcome:
    true = {
        c.get("type") for c in live.get("status", {}).get("conditions") or () if c.get("status") == "True"
    }
    return next((run for run in FINISHED if run.value in true), JobOutcome.STARTED)


def was_created(state: ResourceState) -> bool:
    """On a Job, `deleted` records that it only counts as reconciled: it is disabled, or fails open."""
    return state.reconciled and not state.deleted


def runs_in(slice_: Slice) -> dict[str, JobOutcome]:
    if RUNS not in slice_.meta.annotations:
        return {}
    try:
        return msgspec.json.decode(slice_.meta.annotations[RUNS], type=dict[str, JobOutcome])
    except msgspec.DecodeError:
        return {}


def runs_so_far(slices: Iterable[Slice]) -> dict[str, JobOutcome]:
    """What the next synthesis takes over."""
    runs: dict[str, JobOutcome] = {}
    for slice_ in slices:
        stored = runs_in(slice_)
        for job, state in zip(slice_.resources, slice_.states, strict=True):
            if is_job(job) and not job.deleted and (job.digest in stored or was_created(state)):
                runs[job.digest] = stored.get(job.digest, JobOutcome.STARTED)
    return runs


def annotation(runs: Mapping[str, JobOutcome]) -> dict[str, str]:
    return {RUNS: msgspec.json.encode(runs, order="sorted").decode()} if runs else {}
