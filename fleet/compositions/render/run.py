"""Runs one composition's synthesizer as a shard would, and keeps all that there is to see."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import orjson

from fleet.compositions.api import Composition, SynthesisResult, Synthesizer
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.inputs.tracker import NotAllowed
from fleet.compositions.options import Options
from fleet.compositions.packages.runner import PackageRunner
from fleet.compositions.render.sources import Sources
from fleet.compositions.runners.by_image import RunnerByImage
from fleet.compositions.runners.interface import RunRequest
from fleet.compositions.synthesis.parser_worker import close_parsers
from fleet.compositions.synthesis.synthesize import request_for, synthesize
from fleet.engine.redaction import secret_values
from fleet.kube.kinds import Obj


@dataclass
class Rendering:
    request: RunRequest | None = None
    """None if it never came to a run."""
    items: list[Obj] = field(default_factory=list)
    results: Sequence[SynthesisResult] = ()

    @property
    def has_failed(self) -> bool:
        return any(result.severity == "error" for result in self.results)


async def render(composition: Composition, sources: Sources, options: Options, *, redact: bool) -> Rendering:
    """`redact` is for the results' messages. All else is as it was read or printed."""
    request, name = None, composition.spec.synthesizer.name
    runner = RunnerByImage(options.runners, packages=PackageRunner(options.runners, sources.cache))

    def with_warnings(results: Sequence[SynthesisResult]) -> list[SynthesisResult]:
        return [*results, *(SynthesisResult(each, "warning") for each in sources.warnings)]

    try:
        if (target := await sources.synthesizer(name)) is None:
            raise SynthesisFailed(
                f"there is no synthesizer {name}" if name else "spec.synthesizer has no name"
            )
        inputs = await _inputs(composition, target, sources, options)
        secrets = secret_values(obj for _, obj in inputs) if redact else ()
        request = request_for(composition, target, inputs, secrets)
        async with sources.release(composition, target, options) as release:
            output = await synthesize(runner, request, options.synthesis_timeout, release)
        return Rendering(
            request, [orjson.loads(item.manifest) for item in output.items], with_warnings(output.results)
        )
    except SynthesisFailed as failure:
        return Rendering(request, results=with_warnings(failure.results))
    finally:
        await close_parsers()
        await runner.close()


async def _inputs(
    composition: Composition, target: Synthesizer, sources: Sources, options: Options
) -> list[tuple[str, Obj]]:
    inputs = []
    for ref in target.spec.refs:
        try:
            if obj := await sources.input(ref, composition, options):
                inputs.append((ref.key, obj))
        except NotAllowed as error:
            raise SynthesisFailed(f"the input {ref.key}: {error}") from None
    return inputs
