"""Runs a synthesizer on a composition's inputs, for the controller, `fleet diff` and `fleet render` alike."""

import asyncio
from collections.abc import Sequence
from uuid import uuid4

import msgspec

from fleet.compositions.api import OUTCOME, Composition, SynthesisResult, Synthesizer
from fleet.compositions.errors import SynthesisFailed
from fleet.compositions.helm_protocol import MAX_LOOKUPS, UNANSWERED_PREFIX, Unanswered, release_of, runs_helm
from fleet.compositions.inputs.revisions import out_of_step, revision_of
from fleet.compositions.inputs.tracker import stray_bindings
from fleet.compositions.release import Release
from fleet.compositions.runners.interface import Printed, RunFailed, Runner, RunRequest
from fleet.compositions.status.phase import TIMED_OUT, Phase
from fleet.compositions.synthesis.parser_worker import parse_in_worker
from fleet.compositions.synthesis.resourcelist import (
    Output,
    is_quick,
    parse_output,
    reported_error,
    resource_list,
    with_function_config,
)
from fleet.engine.redaction import Redactor, secret_values
from fleet.kube.duration import format_duration
from fleet.kube.kinds import Obj

MAX_RUNS = 5


class InputsNotReady(SynthesisFailed):
    def __init__(self, phase: Phase, messages: Sequence[str]) -> None:
        super().__init__(messages[0], [SynthesisResult(message=each, severity="error") for each in messages])
        self.phase = phase


def request_for(
    composition: Composition,
    target: Synthesizer,
    inputs: Sequence[tuple[str, Obj]],
    secrets: Sequence[bytes],
    uuid: str = "",
) -> RunRequest:
    """Raises InputsNotReady. `inputs` pairs objects with their refs' keys. No message shows the `secrets`."""
    meta, refs, found = composition.metadata, target.spec.refs, dict(inputs)
    if lacking := [ref for ref in refs if not (ref.optional or ref.key in found)]:
        messages = [f"the input {r.key} ({r.resource.kind}) is not bound, or does not exist" for r in lacking]
        messages += filter(None, [stray_bindings(composition, target)])
        raise InputsNotReady(Phase.MISSING_INPUTS, messages)
    revisions = [revision_of(obj, key) for key, obj in inputs]
    if out_of_step(revisions, synthesizer=target.metadata.generation, composition=meta.generation):
        message = "the inputs are out of step: their revisions differ, or one is for an older generation"
        raise InputsNotReady(Phase.MISMATCHED_INPUTS, [message])
    return RunRequest(
        spec=target.spec,
        synthesizer=target.metadata.name,
        composition=meta,
        uuid=uuid or str(uuid4()),
        env=composition.spec.synthesis_env,
        input=resource_list(inputs, [ref.key for ref in refs if ref.optional]),
        secrets=secrets,
        warnings=[
            SynthesisResult(message=message, severity="warning", tags={OUTCOME: "stray-binding"})
            for message in [stray_bindings(composition, target)]
            if message
        ],
    )


async def synthesize(runner: Runner, request: RunRequest, seconds: float, release: Release | None) -> Output:
    """Raises SynthesisFailed. Afterwards `request` holds what the program read and printed, in any case."""
    request.cluster = release
    try:
        async with asyncio.timeout(seconds):
            printed = await (_run_helm(runner, request) if runs_helm(request.spec) else runner.run(request))
            request.stdout, request.stderr[:] = printed
            output = await read_output(printed, request.secrets, request.composition.namespace)
            own = (*request.warnings, *(release.results() if release else ()))
            return output._replace(results=output.results + own) if own else output
    except TimeoutError:
        raise timed_out("the synthesizer did not finish", seconds, request) from None
    except RunFailed as failure:
        request.stdout, request.stderr[:] = stdout, stderr = failure.printed
        if is_quick(stdout) and (reported := reported_error(stdout, Redactor(request.secrets))):
            raise request.failure(f"{failure.cause}: {reported}", stderr) from None
        raise


async def _run_helm(runner: Runner, request: RunRequest) -> Printed:
    request.input = given = with_function_config(request.input, hooks=True)
    if (cluster := request.cluster) is None:
        return await runner.run(request)
    facts = await cluster.facts(release_of(request.composition))
    for request.rerun in range(MAX_RUNS):
        request.input = with_function_config(given, cluster=msgspec.to_builtins(facts))
        printed = await runner.run(request)
        if not printed.stdout.startswith(UNANSWERED_PREFIX):
            return printed
        try:
            asked = msgspec.json.decode(printed.stdout, type=Unanswered).lookups
        except msgspec.DecodeError:
            return printed
        if len(facts.answers) + len(asked) > MAX_LOOKUPS:
            raise SynthesisFailed(f"the chart makes more than {MAX_LOOKUPS} lookups")
        for lookup in asked:
            facts.answers.append((lookup, found := await cluster.answer(lookup)))
            request.secrets = [*request.secrets, *secret_values(found)]
    raise SynthesisFailed(f"the chart still makes new lookups after {MAX_RUNS} runs; is a name random?")


def timed_out(what: str, seconds: float, request: RunRequest | None = None) -> SynthesisFailed:
    message = f"{what} within {format_duration(seconds)} (--synthesis-timeout)"
    if request:
        message = str(request.failure(message, bytes(request.stderr)))
    return SynthesisFailed(message, [SynthesisResult(message=message, severity="error", tags=TIMED_OUT)])


async def read_output(printed: Printed, secrets: Sequence[bytes], namespace: str = "") -> Output:
    """All but small output is parsed in another process: a thread would hold the GIL just the same."""
    if is_quick(printed.stdout):
        return parse_output(printed, secrets, namespace)
    return await parse_in_worker(printed, secrets, namespace)
