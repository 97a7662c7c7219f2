"""The ResourceList that a synthesizer reads, and the one that it prints, which is parsed or refused."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import orjson

from fleet.compositions.api import ENO, SynthesisResult
from fleet.compositions.errors import SynthesisFailed, with_stderr
from fleet.compositions.runners.interface import Printed
from fleet.compositions.slices.items import Item, describe, identity, read_item
from fleet.engine.redaction import Redactor
from fleet.kube.documents import DocumentError, parse_documents
from fleet.kube.encoding import yaml_safe
from fleet.kube.kinds import Obj

MAX_ITEMS = 50_000
MAX_RESULTS = 20
_MAX_MESSAGE = 1000
_MAX_TAGS, _MAX_TAG = 8, 100
_SMALL_JSON, _SMALL_YAML = 64 * 1024, 8 * 1024


class Output(NamedTuple):
    items: tuple[Item, ...]
    results: tuple[SynthesisResult, ...]


def resource_list(inputs: Sequence[tuple[str, Obj]], optional_refs: Iterable[str]) -> bytes:
    """What a synthesizer reads. `inputs` pairs each object with its ref's key."""
    document = orjson.dumps(
        {
            "apiVersion": "config.kubernetes.io/v1",
            "kind": "ResourceList",
            "items": [_with_key(obj, key) for key, obj in inputs],
            "functionConfig": {"apiVersion": "v1", "kind": "ConfigMap", "optionalRefs": list(optional_refs)},
        }
    )
    return yaml_safe(document)  # KRM functions read it with a YAML parser.


def with_function_config(given: bytes, **more: object) -> bytes:
    document = orjson.loads(given)
    document["functionConfig"] |= more
    return yaml_safe(orjson.dumps(document))


def _with_key(obj: Obj, key: str) -> Obj:
    metadata = obj.get("metadata") or {}
    annotations = {**(metadata.get("annotations") or {}), ENO + "input-key": key}
    return {**obj, "metadata": {**metadata, "annotations": annotations}}


def is_quick(stdout: bytes) -> bool:
    """Whether parsing it takes a few milliseconds at most. With anchors, short YAML may not."""
    if len(stdout) <= _SMALL_YAML and b"&" not in stdout:
        return True
    if len(stdout) > _SMALL_JSON:
        return False
    try:
        orjson.loads(stdout)
    except orjson.JSONDecodeError:
        return False
    return True


def parse_output(printed: Printed, secrets: Sequence[bytes], namespace: str = "") -> Output:
    """Raises SynthesisFailed. An item without a namespace is a duplicate of one that names `namespace`."""
    redactor = Redactor(secrets)
    results: list[SynthesisResult] = []
    try:
        fields = _resource_list(printed.stdout)
        results = _results(_list(fields, "results"), redactor)
        if not (results and results[0].severity == "error"):
            items, warnings = _items(_list(fields, "items"), namespace, redactor)
            return Output(items, _bounded(warnings + results))
    except ValueError as error:
        results.insert(0, SynthesisResult(message=str(error), severity="error"))
    message = with_stderr(results[0].message or "the synthesizer reported an error", printed.stderr, redactor)
    results[0] = msgspec.structs.replace(results[0], message=message)
    raise SynthesisFailed(message, _bounded(results))


def reported_error(stdout: bytes, redactor: Redactor) -> str:
    """The first error among the results, if the output has any."""
    try:
        results = _results(_list(_resource_list(stdout), "results"), redactor)
    except ValueError:
        return ""
    return next((result.message for result in results if result.severity == "error"), "")


def _resource_list(stdout: bytes) -> Obj:
    try:
        documents = parse_documents(stdout, "the synthesizer's output is not a ResourceList in JSON or YAML")
    except DocumentError as error:
        raise ValueError(error) from None
    if not documents:
        raise ValueError("the synthesizer printed nothing; it must print a ResourceList")
    if len(documents) > 1:
        raise ValueError(
            f"the synthesizer printed {len(documents)} documents; it must print one ResourceList"
        )
    # Go reads JSON keys in any letter case. To overlook `Items` would delete every resource.
    fields = (
        {key.lower(): value for key, value in documents[0].items()} if isinstance(documents[0], dict) else {}
    )
    # Eno asks for no kind. Without one, only `items` shows that this is a list, and not some other output.
    if fields.get("kind") != "ResourceList" and not (
        fields.get("kind") in (None, "", "List") and "items" in fields
    ):
        raise ValueError(
            "the synthesizer's output is not a ResourceList; it needs `kind: ResourceList`, "
            "with the resources in `items` and any logs on standard error"
        )
    return fields


def _list(fields: Obj, key: str) -> list[Any]:
    value = fields.get(key)
    if not isinstance(value, list | None):
        raise ValueError(f"the ResourceList's {key} must be a list")
    return value or []


def _items(
    objects: list[Any], namespace: str, redactor: Redactor
) -> tuple[tuple[Item, ...], list[SynthesisResult]]:
    if len(objects) > MAX_ITEMS:
        raise ValueError(f"the ResourceList has {len(objects)} items, and the limit is {MAX_ITEMS}")
    items: dict[object, Item] = {}
    repeats: list[int] = []
    for index, obj in enumerate(objects):
        try:
            item = read_item(obj)
        except ValueError as error:
            # The key of a readiness check is the only part of a cause that the synthesizer chose.
            cause = str(error)
            if cause.startswith(ENO + "readiness"):
                cause = " ".join(redactor.head(cause, _MAX_MESSAGE).split())
            raise ValueError(f"{describe(index, obj, redactor)}: {cause}") from None
        key = identity(obj, item, namespace)
        if items.pop(key, None):
            repeats.append(index)
        items[key] = item
    if not repeats:
        return tuple(items.values()), []
    message = f"{describe(repeats[0], objects[repeats[0]], redactor)} is a duplicate; the last one is used"
    if len(repeats) > 1:
        message += f" ({len(repeats)} duplicates in all)"
    return tuple(items.values()), [SynthesisResult(message=message, severity="warning")]


def _results(entries: list[Any], redactor: Redactor) -> list[SynthesisResult]:
    """Errors first, so that the bound never hides one. One too many is kept, to show that there were more."""
    if not all(isinstance(entry, dict) for entry in entries):
        raise ValueError("the ResourceList's results must be objects with a message and a severity")
    entries = [{key.lower(): value for key, value in entry.items()} for entry in entries]
    entries.sort(key=lambda entry: _severity(entry) != "error")
    return [_result(entry, redactor) for entry in entries[: MAX_RESULTS + 1]]


def _severity(entry: Obj) -> str:
    return _text(entry.get("severity")).strip().lower()


def _result(entry: Obj, redactor: Redactor) -> SynthesisResult:
    severity = _severity(entry)
    if severity not in ("error", "warning", "info"):
        severity = redactor.head(_text(entry.get("severity")), _MAX_TAG)
    tags = list(entry["tags"].items())[:_MAX_TAGS] if isinstance(entry.get("tags"), dict) else []
    # Fleet's own tags carry its verdicts, which a synthesizer must not be able to forge.
    tags = [(key, value) for key, value in tags if not key.startswith("fleet.reconciler/")]
    return SynthesisResult(
        message=redactor.head(_text(entry.get("message")), _MAX_MESSAGE),
        severity=severity,
        tags={redactor.head(key, _MAX_TAG): redactor.head(_text(value), _MAX_TAG) for key, value in tags},
    )


def _text(value: Any) -> str:
    if isinstance(value, str | None):
        return value or ""
    return msgspec.json.encode(value).decode()


def _bounded(results: list[SynthesisResult]) -> tuple[SynthesisResult, ...]:
    if len(results) <= MAX_RESULTS:
        return tuple(results)
    return (
        *results[: MAX_RESULTS - 1],
        SynthesisResult(message="further results are left out", severity="info"),
    )
