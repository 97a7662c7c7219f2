"""Runs a synthesis in a Pod of its own or in a warm one, and follows that Pod until it delivers or cannot."""

from collections.abc import Sequence

from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.runners.interface import Printed, RunRequest
from fleet.compositions.runners.limits import MAX_OUTPUT_BYTES, TOO_MUCH_OUTPUT
from fleet.compositions.runners.pod.control import PodControl
from fleet.compositions.runners.pod.courier import KILLED
from fleet.compositions.runners.pod.endpoint import PodOutput
from fleet.compositions.runners.pod.failures import PodFailure
from fleet.compositions.runners.pod.manifest import pod_for, pod_name
from fleet.compositions.runners.pod.options import PodOptions
from fleet.compositions.runners.pod.warm_pool import WarmPool
from fleet.compositions.runners.pod.wrapper import variables_file
from fleet.engine.manager import Engine
from fleet.engine.redaction import Redactor


class PodRunner:
    def __init__(self, engine: Engine, options: PodOptions, timeout: float) -> None:
        self._control = PodControl(engine, options, timeout)
        self.warm = WarmPool(engine, self._control)

    async def run(self, request: RunRequest) -> Printed:
        if not request.spec.image:
            raise request.failure(f"synthesizer {request.synthesizer} has no image")
        request.check_command()
        files = variables_file(request.variables()), request.input
        await self._control.prepare()
        if self.warm.serves(request):
            return _printed(request, await self.warm.run(request, files))
        return await self._run_in_own_pod(request, files)

    async def close(self) -> None:
        await self.warm.close()
        await self._control.endpoint.close()

    async def _run_in_own_pod(self, request: RunRequest, files: Sequence[bytes]) -> Printed:
        control, name, failed = self._control, pod_name(request), False
        outcome = control.follow(name)
        try:
            with control.endpoint.transfer(files, outcome.settle) as ticket:
                pod = pod_for(request, control.options, fleet=control.fleet, timeout=control.timeout)
                return _printed(request, await control.create(pod, ticket) or await outcome.settled)
        except SynthesisFailed:
            failed = outcome.settled.done()
            raise
        finally:
            await control.dispose(name, failed=failed)


def _printed(request: RunRequest, outcome: PodOutput | PodFailure) -> Printed:
    if isinstance(outcome, PodFailure):
        detail = " ".join(Redactor(request.secrets).head(outcome.detail, 1000).split())
        raise request.failure(f"{outcome.cause}: {detail}" if detail else outcome.cause)
    status, stdout, stderr = outcome
    if len(stdout) > MAX_OUTPUT_BYTES:
        raise request.failure(TOO_MUCH_OUTPUT, stderr)
    if status:
        hint = " (killed, as when it runs out of memory)" if status == KILLED else ""
        raise request.failure(f"the synthesizer exited with status {status}{hint}", stderr, stdout)
    return Printed(stdout, stderr)
