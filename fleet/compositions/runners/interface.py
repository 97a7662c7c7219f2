"""What every runner is given and gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from fleet.compositions.api import EnvVar, SynthesisResult, SynthesizerSpec
from fleet.compositions.errors import SynthesisFailed, with_stderr
from fleet.compositions.helm_protocol import ClusterFacts, Lookup, release_of, runs_helm
from fleet.engine.redaction import Redactor
from fleet.kube.kinds import Obj
from fleet.kube.meta import Meta


@dataclass(frozen=True, slots=True)
class RunnerOptions:
    runner: Literal["pod", "exec"] = "pod"
    allow_python: tuple[str, ...] = ()
    directory: str = ""
    """Where Fleet was started. Empty for this process's working directory."""
    home: str = ""
    """The user's real HOME, which a shard under Ray does not have. Empty for this process's."""


class Printed(NamedTuple):
    stdout: bytes
    stderr: bytes = b""
    """Its end is enough."""


class RunFailed(SynthesisFailed):
    """`printed` is as the program wrote it, secrets and all."""

    def __init__(self, cause: str, printed: Printed, redactor: Redactor) -> None:
        super().__init__(with_stderr(cause, printed.stderr, redactor))
        self.cause, self.printed = cause, printed


class ClusterView(Protocol):
    """What a chart may know beyond its values."""

    async def facts(self, name: str) -> ClusterFacts: ...

    async def answer(self, lookup: Lookup) -> list[Obj]: ...

    async def rendered_from(self, digest: str) -> list[str] | None: ...


@dataclass(slots=True)
class RunRequest:
    spec: SynthesizerSpec
    synthesizer: str
    composition: Meta
    uuid: str
    env: tuple[EnvVar, ...]
    input: bytes = field(repr=False)
    secrets: Sequence[bytes] = field(default=(), repr=False)
    warnings: Sequence[SynthesisResult] = ()
    cluster: ClusterView | None = None
    rerun: int = 0
    """How often the program has run before for this synthesis."""
    stdout: bytes = field(default=b"", repr=False)
    stderr: bytearray = field(default_factory=bytearray, repr=False)
    """What the program has printed. A cancelled run leaves the end of `stderr`, unless it was a Pod's."""

    def variables(self) -> dict[str, str]:
        """Fleet's four variables, then the composition's, which cannot replace them."""
        # Every version of `fleet synth helm` names its release so, and a newer image then renames nothing.
        fixed = {
            "COMPOSITION_NAME": release_of(self.composition)
            if runs_helm(self.spec)
            else self.composition.name,
            "COMPOSITION_NAMESPACE": self.composition.namespace,
            "SYNTHESIS_UUID": self.uuid,
            "IMAGE": self.spec.image,
        }
        return fixed | {variable.name: variable.value for variable in self.env if variable.name not in fixed}

    def check_command(self) -> None:
        if not self.spec.command or any("\0" in word for word in self.spec.command):
            raise self.failure(
                f"synthesizer {self.synthesizer} has an empty command, or a NUL character in it"
            )

    def failure(self, cause: str, stderr: bytes = b"", stdout: bytes = b"") -> SynthesisFailed:
        """The cause, which must be safe to show, with what the program itself said of it."""
        return RunFailed(cause, Printed(stdout, stderr), Redactor(self.secrets))


class Runner(Protocol):
    async def run(self, request: RunRequest) -> Printed:
        """Raises SynthesisFailed. When it is cancelled, the work has ended by the time it returns."""

    async def close(self) -> None: ...
