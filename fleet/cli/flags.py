"""Flags that many commands have, and the syntax of their values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fleet.errors import UserError
from fleet.kube.config import Cluster
from fleet.kube.duration import parse_duration

OutputFlag = Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="Output format.")]


def flag(panel: str, help: str, metavar: str | None = None, *names: str, **settings: Any) -> Any:
    """A flag that `--help` lists under the heading `panel`."""
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=panel, **settings)


FleetNamespace = Annotated[
    str, flag("Cluster", "Where the fleet's Leases are.", "NAME", envvar="FLEET_NAMESPACE")
]
RemoteKubeconfig = Annotated[
    str | None, flag("Cluster", "The cluster that resources are applied to, if it is another.", "FILE")
]


@dataclass(frozen=True)
class ClusterFlags:
    kubeconfig: Annotated[
        str | None, flag("Cluster", "By default as kubectl finds it, then the Pod's own account.", "FILE")
    ] = None
    context: Annotated[str | None, flag("Cluster", "A context other than the current one.", "NAME")] = None

    def cluster(self) -> Cluster:
        return Cluster(self.kubeconfig or None, self.context or None).resolved()


def seconds(name: str, text: str, *, least: str = "0") -> float:
    try:
        value = parse_duration(text.strip())
    except ValueError as error:
        raise UserError(f"{name}: {error}") from None
    if value < parse_duration(least):
        raise UserError(f"{name} must be at least {least}, not {text}")
    return value


def names(values: Iterable[str] | None) -> tuple[str, ...]:
    """The items of a flag that may be repeated or separated by commas, each once."""
    return tuple(dict.fromkeys(name for value in values or () for name in value.replace(",", " ").split()))


def namespace_name(name: str, text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", text):
        raise UserError(f"{name} must be up to 63 lower-case letters, digits and '-', not {text!r}")
    return text


def host_and_port(name: str, text: str) -> tuple[str, int]:
    """As in Go, `:8080` is every interface."""
    host, colon, port = text.strip().rpartition(":")
    if not (colon and port.isdecimal() and len(port) <= 5 and int(port) <= 65535):
        raise UserError(f"{name} must be HOST:PORT, such as 127.0.0.1:8080, not {text!r}")
    return host.removeprefix("[").removesuffix("]") or "0.0.0.0", int(port)


SourceFlag = Annotated[
    Path | None,
    typer.Option(
        "--source", help="A local folder in place of a Package's source.", metavar="DIR", is_eager=True
    ),
]
