"""A Helm chart as a synthesizer."""

import asyncio
import base64
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import msgspec
import orjson

from fleet.compositions.helm_protocol import ClusterFacts, Lookup, Unanswered
from fleet.compositions.shims.helm_output import Installation, applied_at_once, installed
from fleet.compositions.shims.helm_server import helm_flags
from fleet.compositions.shims.tool import printed_by
from fleet.errors import UserError
from fleet.kube.documents import parse_documents
from fleet.kube.encoding import yaml_safe
from fleet.kube.kinds import Obj

VALUES_ENTRY = "values.yaml"


def values_of(inputs: Mapping[str, Obj], values_from: Sequence[str]) -> Obj:
    """Each input is a value under its key, unless `values_from` names it as holding a values file."""
    values: Obj = {}
    for key in values_from:
        if key in inputs:  # An optional input may be absent.
            values = merged(values, values_file(key, inputs[key]))
    return values | {key: obj for key, obj in inputs.items() if key not in values_from}


class NeedsAnswers(Exception):
    def __init__(self, unanswered: Unanswered) -> None:
        self.printed = msgspec.json.encode(unanswered)


def template_command(chart: str, installation: Installation, flags: Sequence[str]) -> list[str]:
    """The values go through a pipe: a command line is on show to the whole machine."""
    own = ["--include-crds", f"--namespace={installation.namespace}"]
    return ["helm", "template", *own, *flags, "--values=-", "--", installation.release, chart]


def render(
    chart: str, installation: Installation, values: Obj, flags: Sequence[str], config: Obj
) -> list[Obj]:
    """Raises NeedsAnswers, also if Helm failed: that may be for want of them. The `flags` win."""
    facts = _facts_in(config)
    answers, unanswered = dict(facts.answers if facts else ()), dict[Lookup, None]()

    async def answer(lookup: Lookup) -> list[Obj]:
        """An unanswered lookup finds nothing for now, so that the run goes on to name the others."""
        if lookup not in answers:
            unanswered[lookup] = None
        return answers.get(lookup, [])

    async def template() -> bytes:
        async with helm_flags(facts, answer) as own:
            command = template_command(chart, installation, [*own, *flags])
            return await asyncio.to_thread(printed_by, command, yaml_safe(orjson.dumps(values)))

    try:
        printed = asyncio.run(template())
    finally:
        if unanswered:
            raise NeedsAnswers(Unanswered(list(unanswered)))
    return installed(printed, installation.on(facts)) if config.get("hooks") else applied_at_once(printed)


def _facts_in(function_config: Obj) -> ClusterFacts | None:
    try:
        facts: ClusterFacts | None = msgspec.convert(function_config.get("cluster"), ClusterFacts | None)
    except msgspec.ValidationError as error:
        raise UserError(f"functionConfig.cluster is not as this version of Fleet sends it: {error}") from None
    return facts


def values_file(key: str, obj: Obj) -> Obj:
    source = f"{VALUES_ENTRY} of the input {key}"
    data = obj.get("data")
    if not (isinstance(data, dict) and isinstance(text := data.get(VALUES_ENTRY), str)):
        raise UserError(f"the input {key} has no {VALUES_ENTRY} in its data")
    try:
        content = base64.b64decode(text, validate=True) if obj.get("kind") == "Secret" else text.encode()
    except ValueError:
        raise UserError(f"{source} is not base64") from None
    documents = parse_documents(content, source)
    if not all(isinstance(document, dict) for document in documents):
        raise UserError(f"{source} must be one mapping, or several")
    return reduce(merged, documents, {})


def merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: merged(under.get(key), value) for key, value in over.items()}
