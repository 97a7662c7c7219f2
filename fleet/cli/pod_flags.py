"""The flags of the pod runner."""

import importlib.metadata
import ipaddress
import re
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from fleet.cli.flags import flag, names, namespace_name, seconds
from fleet.compositions.runners.pod.options import AUTO, PodOptions
from fleet.errors import UserError
from fleet.kube.documents import parse_documents
from fleet.kube.kinds import Obj

_flag = partial(flag, "Synthesis Pods")

_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}"
_TOLERATION = re.compile(
    rf"(?P<key>{_KEY})(=(?P<value>{_WORD}))?(:(?P<effect>NoSchedule|PreferNoSchedule|NoExecute))?"
)
_AFFINITIES = ("nodeAffinity", "podAffinity", "podAntiAffinity")


@dataclass(frozen=True)
class PodFlags:
    synthesis_namespace: Annotated[
        str | None, _flag("Where they run. It must exist; by default --namespace.", "NAME")
    ] = None
    synthesis_image: Annotated[
        str | None, _flag("Fleet's own image; by default fleet-reconciler:VERSION.", "IMAGE")
    ] = None
    synthesis_pull_policy: Annotated[
        Literal["Always", "IfNotPresent", "Never"] | None, _flag("The imagePullPolicy of that image.")
    ] = None
    synthesis_address: Annotated[
        str,
        _flag(
            "Where a shard listens for them. On a real cluster use auto, the shard's own address.", "IP|auto"
        ),
    ] = "127.0.0.1"
    synthesis_ports: Annotated[str, _flag("Each shard takes a free port; 0 is any.", "FIRST-LAST")] = "0"
    synthesis_labels: Annotated[list[str] | None, _flag("Labels for them.", "KEY=VALUE,...")] = None
    synthesis_annotations: Annotated[str | None, _flag("Annotations for them.", "KEY=VALUE,...|JSON")] = None
    synthesis_tolerations: Annotated[
        list[str] | None, _flag("Taints that they tolerate.", "KEY=VALUE:EFFECT,...")
    ] = None
    synthesis_affinity: Annotated[str | None, _flag("Their spec.affinity.", "JSON")] = None
    synthesis_service_account: Annotated[
        str | None, _flag("Their account, for its image pull secrets. No token is mounted.", "NAME")
    ] = None
    keep_failed_pods: Annotated[str, _flag("How long to keep a Pod that failed.", "DURATION")] = "0"

    def options(self, namespace: str, fence: float | None = None) -> PodOptions:
        """`namespace` is Fleet's own. `fence` is for how long a silent shard is sure to keep its permits."""
        chosen = self.synthesis_namespace
        return PodOptions(
            namespace=namespace_name("--synthesis-namespace", chosen) if chosen else namespace,
            image=self.synthesis_image
            or f"fleet-reconciler:{importlib.metadata.version('fleet-reconciler')}",
            pull_policy=self.synthesis_pull_policy or "",
            address=_address(self.synthesis_address.strip()),
            ports=_ports(self.synthesis_ports.strip()),
            labels=_pairs("--synthesis-labels", names(self.synthesis_labels), f"({_WORD})?"),
            annotations=_annotations((self.synthesis_annotations or "").strip()),
            tolerations=tuple(map(_toleration, names(self.synthesis_tolerations))),
            affinity=_affinity(self.synthesis_affinity or ""),
            service_account=self.synthesis_service_account or "",
            keep_failed=seconds("--keep-failed-pods", self.keep_failed_pods),
            warm_silence=fence or PodOptions.warm_silence,
        )


def _address(text: str) -> str:
    if text.lower() == AUTO:
        return AUTO
    try:
        address = ipaddress.ip_address(text.removeprefix("[").removesuffix("]"))
    except ValueError:
        address = None
    if address is None or address.is_unspecified:
        raise UserError(
            f"--synthesis-address must be auto, or an IP address that Pods can reach, not {text!r}"
        )
    return str(address)


def _ports(text: str) -> range:
    if bounds := re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text):
        first, last = int(bounds[1]), int(bounds[2] or bounds[1])
        if 0 < first <= last <= 65535 or first == last == 0:
            return range(first, last + 1)
    raise UserError(f"--synthesis-ports must be a port or a range, such as 9400-9463, not {text!r}")


def _pairs(name: str, items: tuple[str, ...], value: str) -> dict[str, str]:
    for item in items:
        if not re.fullmatch(f"{_KEY}={value}", item, re.DOTALL):
            raise UserError(f"{name}: {item!r} is not a KEY=VALUE that Kubernetes accepts")
    return dict(item.split("=", 1) for item in items)


def _annotations(text: str) -> dict[str, str]:
    name = "--synthesis-annotations"
    if not text.startswith("{"):
        return _pairs(name, tuple(filter(None, map(str.strip, text.split(",")))), ".*")
    mapping = _mapping(name, text)
    if not all(isinstance(value, str) for value in mapping.values()):
        raise UserError(f"{name}: every value must be a string; put it in quotes")
    return _pairs(name, tuple(f"{key}={value}" for key, value in mapping.items()), ".*")


def _toleration(text: str) -> Obj:
    if not (parts := _TOLERATION.fullmatch(text)):
        raise UserError(f"--synthesis-tolerations: {text!r} is not KEY, KEY=VALUE or KEY=VALUE:NoSchedule")
    given = {field: value for field, value in parts.groupdict().items() if value}
    return given | {"operator": "Equal" if "value" in given else "Exists"}


def _affinity(text: str) -> Obj:
    affinity = _mapping("--synthesis-affinity", text)
    if unknown := sorted(affinity.keys() - _AFFINITIES):
        raise UserError(f"--synthesis-affinity may have {', '.join(_AFFINITIES)}, not {unknown[0]!r}")
    return affinity


def _mapping(name: str, text: str) -> Obj:
    documents = parse_documents(text.encode(errors="surrogateescape"), name) or [{}]
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise UserError(f"{name} must be one object, in JSON or YAML")
    return documents[0]
