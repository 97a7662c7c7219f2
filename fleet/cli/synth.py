"""`fleet synth`."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fleet.compositions.shims import helm, kustomize
from fleet.compositions.shims.helm_output import Installation
from fleet.compositions.shims.tool import ToolFailed, output_of, read_input
from fleet.kube.documents import MAX_BYTES
from fleet.kube.kinds import Obj

command = typer.Typer(
    add_completion=False, help="Commands for a Synthesizer: they read a ResourceList and print one."
)


def _flag(help: str, metavar: str) -> Any:
    """Tenants set variables here, so no FLEET_ variable may stand for a flag. An eager flag has none."""
    return typer.Option(help=help, metavar=metavar, is_eager=True)


@command.command("helm")
def _helm(
    chart: Annotated[str, typer.Argument(help="A chart's folder or archive.", metavar="CHART")],
    values: Annotated[list[str] | None, _flag("A values file. Inputs win over it.", "FILE")] = None,
    values_from: Annotated[
        list[str] | None, _flag("An input whose values.yaml holds values. The last wins.", "KEY")
    ] = None,
    release: Annotated[str | None, _flag("By default the composition's name.", "NAME")] = None,
    namespace: Annotated[str | None, _flag("By default the composition's.", "NAME")] = None,
    kube_version: Annotated[str | None, _flag("For .Capabilities.KubeVersion.", "VERSION")] = None,
    api_versions: Annotated[
        list[str] | None, _flag("For .Capabilities.APIVersions.", "GROUP/VERSION")
    ] = None,
    upgrade_crds: Annotated[
        bool, typer.Option("--upgrade-crds", help="Keep the CRDs of crds/ up to date.", is_eager=True)
    ] = False,
) -> None:
    """Render a Helm chart. Each input is the value .Values.KEY."""
    flags = [f"--values={file}" for file in values or ()]
    flags += [f"--api-versions={version}" for version in api_versions or ()]
    flags += [f"--kube-version={kube_version}"] if kube_version else []

    installation = Installation(
        release or os.environ.get("COMPOSITION_NAME", "release"),
        namespace or os.environ.get("COMPOSITION_NAMESPACE", "default"),
        upgrade_crds,
    )

    def render(inputs: dict[str, Obj], config: Obj) -> list[Obj]:
        return helm.render(chart, installation, helm.values_of(inputs, values_from or ()), flags, config)

    _synthesize(render)


@command.command("kustomize")
def _kustomize(
    directory: Annotated[Path, typer.Argument(help="A folder with a kustomization.yaml.", metavar="DIR")],
) -> None:
    """Build a kustomization. A Component sees each input as an object named input-KEY."""
    _synthesize(lambda inputs, _: kustomize.render(directory, inputs))


def _synthesize(render: Callable[[dict[str, Obj], Obj], list[Obj]]) -> None:
    given = read_input(b"" if sys.stdin.isatty() else sys.stdin.buffer.read(MAX_BYTES + 1))
    try:
        sys.stdout.buffer.write(output_of(render(*given)) + b"\n")
    except helm.NeedsAnswers as needs:
        sys.stdout.buffer.write(needs.printed)
    except ToolFailed:
        raise typer.Exit(1) from None
