"""Eno, with the Synthesizer that Fleet's exec runner gets, and a stand-in node for its Pods."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from threading import Event

from bench import workload
from bench.peers.contender import UNLIMITED, Contender, environment_of, running_peer
from bench.peers.folder import described, find
from bench.peers.ours import composition_spec
from bench.population import is_ready
from bench.program import MeasuredProgram
from bench.testbed import Testbed
from fleet.compositions.api import COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER
from fleet.compositions.runners.pod.manifest import POD
from fleet.engine.informer import Informer, Name, Source, name_of
from fleet.kube.install import apply_all
from fleet.kube.kinds import Obj

_ACCOUNT = {
    "apiVersion": "v1",
    "kind": "ServiceAccount",
    "metadata": {"namespace": workload.NAME, "name": "default"},
}
"""No Pod is admitted without it, and no controller manager runs that would make it."""
_STAND_IN = (
    "A stand-in node starts each Pod's executor at once, as a plain process, and writes no Pod status."
)


def contender(folder: Path | None, workers: int) -> Contender:
    kinds = [COMPOSITION, SLICE, SYMPHONY, SYNTHESIZER]
    (controller, reconciler), crds = find(folder, "eno", ["eno-controller", "eno-reconciler"], kinds)
    common = (
        f"--qps={UNLIMITED}",
        f"--burst={UNLIMITED}",
        "--debug=false",
        "--metrics-addr=0",
        "--health-probe-addr=0",
    )
    controller_flags = (
        f"--concurrency-limit={workers}",
        "--pod-timeout=10m",
        f"--synthesizer-pod-namespace={workload.NAME}",
        "--executor-image=none",
        *common,
    )
    reconciler_flags = (f"--max-concurrent-reconciles={workers}", f"--remote-qps={UNLIMITED}", *common)

    @asynccontextmanager
    async def start(bed: Testbed) -> AsyncIterator[Sequence[MeasuredProgram]]:
        await apply_all(bed.client, [_ACCOUNT, workload.synthesizer(runner="exec")])
        async with (
            _node(bed, controller, workers),
            running_peer(bed, controller, controller_flags) as first,
            running_peer(bed, reconciler, reconciler_flags) as second,
        ):
            yield [first, second]

    programs = f"{described(controller, controller_flags)}; {described(reconciler, reconciler_flags)}"
    settings = f"{programs}. {_STAND_IN}"
    return Contender("eno", "Eno", settings, crds, start, COMPOSITION, composition_spec, is_ready)


@asynccontextmanager
async def _node(bed: Testbed, controller: Path, workers: int) -> AsyncIterator[None]:
    """Threads start the processes, since uvloop would fork this whole process for each."""
    stopped, threads = Event(), ThreadPoolExecutor(workers)

    def execute(pod: Name, env: Mapping[str, str]) -> None:
        """Again after a failure, as the Pod's restartPolicy says. Under this name the controller executes."""
        with (bed.folder / "executor.log").open("ab") as log:
            while subprocess.call(["executor"], executable=controller, env=env, stdout=log, stderr=log):
                if stopped.wait(1) or pod not in pods:
                    return

    def observe(old: Obj | None, new: Obj | None, source: Source) -> None:
        if new and not old:
            variables = {each["name"]: each["value"] for each in new["spec"]["containers"][0]["env"]}
            threads.submit(execute, name_of(new), {**os.environ, **environment_of(bed), **variables})

    pods: Informer[Obj] = Informer(bed.client, POD, lambda pod, _: pod, observe, namespace=workload.NAME)
    watching = asyncio.create_task(pods.run())
    try:
        yield
    finally:
        watching.cancel()
        stopped.set()
        await asyncio.to_thread(threads.shutdown, cancel_futures=True)
