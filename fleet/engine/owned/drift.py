"""Whether a live object still is what its manifest says."""

from hashlib import blake2b
from typing import Any

import orjson

from fleet.kube.kinds import Obj

_BOOKKEEPING = ("managedFields", "resourceVersion", "generation")


def contains(live: Any, wanted: Any) -> bool:
    """True proves that there is no drift. False does not prove drift, since the server normalises."""
    if isinstance(wanted, str):
        return bool(live == wanted)
    if isinstance(wanted, dict):
        live = {} if live is None else live
        return isinstance(live, dict) and all(map(contains, map(live.get, wanted), wanted.values()))
    if isinstance(wanted, list):
        live = [] if live is None else live
        return isinstance(live, list) and len(live) == len(wanted) and all(map(contains, live, wanted))
    return bool(live == wanted and isinstance(live, bool) == isinstance(wanted, bool))


def content_of(obj: Obj) -> bytes:
    """A digest of all that an apply can change."""
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
    rest = obj | {"metadata": metadata, "status": None}
    return blake2b(orjson.dumps(rest, option=orjson.OPT_SORT_KEYS), digest_size=16).digest()
