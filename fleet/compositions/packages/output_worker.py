"""A worker process that turns a tool's output or a folder into a ResourceList, off the shard's event loop."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Final

import msgspec

from fleet.compositions.packages.contents import CHART_ARCHIVE, Form, manifests_in
from fleet.compositions.packages.values import misspelt
from fleet.compositions.shims.helm_output import Installation, installed
from fleet.compositions.shims.tool import objects_in, output_of
from fleet.errors import UserError
from fleet.kube.documents import parse_documents
from fleet.kube.kinds import Obj
from fleet.processes.worker_protocol import serve

FAILED: Final = b"\0"


class Request(msgspec.Struct):
    """The first line of a request. What the tool printed follows it."""

    form: Form
    path: str
    installation: Installation | None = None
    keys: Obj = {}
    """Those of a chart's values."""


def _answer(data: bytes) -> bytes:
    line, _, printed = data.partition(b"\n")
    request = msgspec.json.decode(line, type=Request)
    try:
        if request.installation:
            warnings = list(misspelt(request.keys, _defaults(request.path))) if request.keys else []
            return output_of(installed(printed, request.installation), warnings)
        if request.form is Form.MANIFESTS:
            items = manifests_in(Path(request.path))
        else:
            items = objects_in(printed, "the output of kustomize")
        return output_of(items) if items else FAILED + f"the source is {request.form} with no object".encode()
    except UserError as error:
        return FAILED + str(error).encode(errors="replace")


@lru_cache(maxsize=16)
def _defaults(chart: str) -> Any:
    path = Path(chart)
    files = path.parent.glob("tree/*/values.yaml") if path.name == CHART_ARCHIVE else path.glob("values.yaml")
    try:
        return next((each for file in files for each in parse_documents(file.read_bytes(), file.name)), {})
    except UserError:
        return {}  # Helm has read it, and that is what counts.


if __name__ == "__main__":
    serve(lambda: _answer)
