"""Which runner a synthesis gets."""

from fleet.compositions.api import SynthesizerSpec
from fleet.compositions.helm_protocol import PACKAGE_SCHEME
from fleet.compositions.runners.exec import ExecRunner
from fleet.compositions.runners.interface import Printed, Runner, RunnerOptions, RunRequest
from fleet.compositions.runners.python import SCHEME, PythonRunner
from fleet.processes.child import REAPER


def ends_with_shard(options: RunnerOptions, spec: SynthesizerSpec) -> bool:
    """Whether the program is a child of the shard, as all are but a Pod's."""
    return options.runner != "pod" or spec.image.startswith((SCHEME, PACKAGE_SCHEME))


class RunnerByImage:
    """Chooses by the image's scheme. One without a scheme goes to `pods`, or else to the exec runner."""

    def __init__(
        self, options: RunnerOptions, pods: Runner | None = None, packages: Runner | None = None
    ) -> None:
        self._by_scheme: dict[str, Runner] = {SCHEME: PythonRunner(options)}
        self._by_scheme |= {PACKAGE_SCHEME: packages} if packages else {}
        self._default = pods or ExecRunner(options)

    async def run(self, request: RunRequest) -> Printed:
        scheme = "".join(request.spec.image.partition("://")[:2])
        return await self._by_scheme.get(scheme, self._default).run(request)

    async def close(self) -> None:
        """Leaves no process behind, once every run has returned."""
        for runner in (*self._by_scheme.values(), self._default):
            await runner.close()
        REAPER.close_if_idle()
