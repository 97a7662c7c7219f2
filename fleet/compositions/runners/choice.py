"""Which runner a synthesis gets."""

from fleet.compositions.processes.guardian import GUARDIAN
from fleet.compositions.runners.command import ExecRunner
from fleet.compositions.runners.function import SCHEME, PythonRunner
from fleet.compositions.runners.job import Job, Runner, RunnerOptions
from fleet.compositions.synthesis.output import close_parsers
from fleet.compositions.synthesis.resourcelist import Printed
from fleet.kube.client import Client

__all__ = ["RunnerOptions", "Runners"]


class Runners:
    """The python runner for a `python://` image, and otherwise the one that the options name."""

    def __init__(self, options: RunnerOptions, client: Client | None) -> None:
        self._python = PythonRunner(options)
        self._default: Runner | None = ExecRunner(options) if options.runner == "exec" else None

    async def run(self, job: Job) -> Printed:
        if job.spec.image.startswith(SCHEME):
            return await self._python.run(job)
        if self._default is None:
            raise job.failure(
                "this version of Fleet cannot run synthesizers in Pods; start it with --runner exec "
                "to run their commands on its own machine"
            )
        return await self._default.run(job)

    async def close(self) -> None:
        """Leaves no process behind, once every run has returned."""
        await self._python.close()
        if self._default:
            await self._default.close()
        await close_parsers()
        GUARDIAN.rest()
