"""What the ready-made synthesizers share: inputs in, a tool's run, and a ResourceList out."""

import os
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from fleet.compositions.api import ENO
from fleet.errors import UserError
from fleet.kube.documents import parse_documents
from fleet.kube.kinds import Obj

# Any other variable may be a tenant's, and these tools take settings from theirs.
_INHERITED = ("PATH", "HOME", "TMPDIR")


class ToolFailed(Exception):
    """It has said why, on standard error."""


def read_input(resource_list: bytes) -> tuple[dict[str, Obj], Obj]:
    """The inputs by their keys, and the `functionConfig`."""
    documents = parse_documents(resource_list, "standard input") or [{"kind": "ResourceList"}]
    try:
        (document,) = documents
        if document["kind"] == "ResourceList":
            items = document.get("items") or ()
            inputs = {str(item["metadata"]["annotations"][ENO + "input-key"]): item for item in items}
            return inputs, dict(document.get("functionConfig") or {})
    except (KeyError, TypeError, ValueError):
        pass
    raise UserError(f"standard input must be one ResourceList, whose items are annotated {ENO}input-key")


def printed_by(command: Sequence[str], stdin: bytes = b"") -> bytes:
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, env=env, check=False)
    except OSError as error:
        raise UserError(f"cannot run {command[0]} ({error.strerror}): it must be on the PATH") from None
    if done.returncode:
        raise ToolFailed
    return done.stdout


def objects_in(data: bytes, source: str) -> list[Obj]:
    return list(_flattened(parse_documents(data, source), source))


def output_of(items: Sequence[object], warnings: Sequence[str] = ()) -> bytes:
    results = {"results": [{"severity": "warning", "message": each} for each in warnings]} if warnings else {}
    return orjson.dumps(
        {"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": items} | results
    )


def _flattened(documents: Iterable[Any], source: str) -> Iterator[Obj]:
    for document in documents:
        if not isinstance(document, dict):
            raise UserError(f"{source} holds a document that is not a Kubernetes object")
        if str(document.get("kind")).endswith("List") and isinstance(document.get("items", 0), list | None):
            yield from _flattened(document["items"] or (), source)
        elif document:
            yield document
