"""A Helm chart as a synthesizer."""

import base64
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import msgspec
import orjson

from fleet.compositions.helm_protocol import ClusterFacts, Unanswered
from fleet.compositions.shims.helm_server import Answers, serving
from fleet.compositions.shims.tool import manifests_from
from fleet.engine.deletion import HELM_POLICY
from fleet.errors import UserError
from fleet.kube.documents import parse_documents
from fleet.kube.encoding import yaml_safe
from fleet.kube.kinds import CRD, Obj

VALUES_ENTRY = "values.yaml"

_WANTED_HOOKS = {"pre-install", "post-install", "pre-upgrade", "post-upgrade"}


def values_of(inputs: Mapping[str, Obj], values_from: Sequence[str]) -> Obj:
    """Each input is a value under its key, unless `values_from` names it as holding a values file."""
    values: Obj = {}
    for key in values_from:
        if key in inputs:  # An optional input may be absent.
            values = _merged(values, _values_file(key, inputs[key]))
    return values | {key: obj for key, obj in inputs.items() if key not in values_from}


class NeedsAnswers(Exception):
    def __init__(self, unanswered: Unanswered) -> None:
        self.printed = msgspec.json.encode(unanswered)


def facts_in(function_config: Obj) -> ClusterFacts | None:
    try:
        facts: ClusterFacts | None = msgspec.convert(function_config.get("cluster"), ClusterFacts | None)
    except msgspec.ValidationError as error:
        raise UserError(f"functionConfig.cluster is not as this version of Fleet sends it: {error}") from None
    return facts


def render_for(
    facts: ClusterFacts, chart: str, release: str, namespace: str, values: Obj, flags: Sequence[str]
) -> list[Obj]:
    """Raises NeedsAnswers, also if Helm failed: that may be for want of them. The `flags` win."""
    served = {name for version, kind, *_ in facts.kinds for name in (version, f"{version}/{kind}")}
    own = [f"--kube-version={facts.version}", f"--api-versions={','.join(sorted(served))}"]
    own += ["--is-upgrade"] if facts.is_upgrade else []
    answers = Answers(facts)
    try:
        with serving(answers) as kubeconfig:
            own += ["--dry-run=server", f"--kubeconfig={kubeconfig}"]
            return render(chart, release, namespace, values, [*own, *flags])
    finally:
        if answers.unanswered:
            raise NeedsAnswers(Unanswered(list(answers.unanswered)))


def render(chart: str, release: str, namespace: str, values: Obj, flags: Sequence[str]) -> list[Obj]:
    # The values go through a pipe: a command line is on show to the whole machine.
    def template(*more: str) -> list[Obj]:
        command = ["helm", "template", *more, f"--namespace={namespace}", *flags, "--values=-"]
        return manifests_from([*command, "--", release, chart], yaml_safe(orjson.dumps(values)))

    manifests = template("--include-crds")
    if crds := [obj for obj in manifests if obj.get("kind") == CRD.kind]:
        # Helm never deletes those of a chart's crds folder, and nothing but their absence tells them apart.
        templated = [_name(obj) for obj in template() if obj.get("kind") == CRD.kind]
        for crd in crds:
            if _name(crd) not in (None, *templated):
                annotations = crd["metadata"].get("annotations") or {}
                crd["metadata"]["annotations"] = {HELM_POLICY: "keep"} | annotations
    return list(filter(_is_wanted, manifests))


def _name(obj: Obj) -> object:
    return (obj.get("metadata") or {}).get("name")


def _is_wanted(obj: Obj) -> bool:
    """Output is applied at once, which a hook for deletion, rollback or testing must not be."""
    match obj:
        case {"metadata": {"annotations": {"helm.sh/hook": str(hooks)}}}:
            return not _WANTED_HOOKS.isdisjoint(hook.strip() for hook in hooks.lower().split(","))
    return True


def _values_file(key: str, obj: Obj) -> Obj:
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
    return reduce(_merged, documents, {})


def _merged(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
