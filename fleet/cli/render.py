"""`fleet render`."""

import json
from collections.abc import Iterator
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

import typer
import uvloop
import yaml

from fleet.cli.flags import ClusterFlags, OutputFlag, SourceFlag, flag, names, namespace_name, seconds
from fleet.compositions.options import Options
from fleet.compositions.render.report import report
from fleet.compositions.render.run import render
from fleet.compositions.render.sources import Sources
from fleet.compositions.runners.interface import RunnerOptions
from fleet.errors import UserError
from fleet.kube.client import connect
from fleet.kube.documents import read_objects
from fleet.kube.kinds import Obj
from fleet.logs import printable

_Dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


def command(
    *,
    name: Annotated[str, typer.Argument(help="The composition, unless the files have only one.")] = "",
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--file",
            "-f",
            help="The composition or set, its Package or Synthesizer, and inputs.",
            metavar="FILE",
        ),
    ] = None,
    # Eager, so that FLEET_NAMESPACE, which is where the Leases are, does not stand for it.
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="The composition's.", is_eager=True)
    ] = "",
    live: Annotated[bool, typer.Option("--live", help="Take what the files lack from the cluster.")] = False,
    source: SourceFlag = None,
    show_secrets: Annotated[
        bool, typer.Option("--show-secrets", help="Do not hide Secrets' values.")
    ] = False,
    allow_python: Annotated[
        list[str] | None, typer.Option(help="As for fleet run.", metavar="PACKAGE,...")
    ] = None,
    shared_namespaces: Annotated[
        list[str] | None, typer.Option(help="As for fleet run.", metavar="NAME,...")
    ] = None,
    synthesis_timeout: Annotated[str, typer.Option(help="As for fleet run.", metavar="DURATION")] = "30s",
    fleet_namespace: Annotated[
        str, flag("Cluster", "Where the Secret of a Package's source is.", "NAME", envvar="FLEET_NAMESPACE")
    ] = "fleet-system",
    output: OutputFlag = "text",
    cluster: ClusterFlags,
) -> None:
    """Run one composition's synthesizer on this machine, and show its input, output and faults.

    With files it needs no cluster. It writes nothing, and exits 1 if the synthesis would fail.
    The command runs as you, so render only Synthesizers that you trust.
    """
    if not (name or files):
        raise UserError("name a composition in the cluster, or give files with -f")
    objects = [obj for file in files or () for obj in read_objects(file)]
    options = Options(
        runners=RunnerOptions(runner="exec", allow_python=names(allow_python)),
        namespace=namespace_name("--fleet-namespace", fleet_namespace),
        synthesis_timeout=seconds("--synthesis-timeout", synthesis_timeout, least="1ms"),
        shared_namespaces=names(shared_namespaces),
    )

    async def run() -> Obj:
        async with AsyncExitStack() as stack:
            client = (
                await stack.enter_async_context(connect(cluster.cluster())) if live or not files else None
            )
            sources = Sources(objects, client, options, source)
            composition = await sources.composition(name, namespace)
            rendering = await render(composition, sources, options, redact=not show_secrets)
        return report(rendering, show_secrets=show_secrets)

    shown = uvloop.run(run())
    print(json.dumps(shown, indent=2) if output == "json" else "\n".join(map(printable, _lines(shown))))
    if not shown["succeeded"]:
        raise typer.Exit(1)


def _lines(shown: Obj) -> Iterator[str]:
    sections = {
        "Environment": _yaml([shown["environment"]]),
        "Input": _yaml([shown["input"]]),
        "Output": _yaml(shown["items"]) or shown["stdout"],
        "Standard error": shown["stderr"],
        "Results": "\n".join(
            f"{result.get('severity', 'info')}: {result.get('message', '')}" for result in shown["results"]
        ),
    }
    for title, text in sections.items():
        if text.strip():
            yield f"{title}:"
            yield from (f"  {line}" for line in text.expandtabs().rstrip().split("\n"))
            yield ""
    count = len(shown["items"])
    if shown["succeeded"]:
        yield f"The synthesis would succeed, with {count} resource{'' if count == 1 else 's'}."
    else:
        yield "The synthesis would fail."


def _yaml(documents: list[Obj | None]) -> str:
    return str(yaml.dump_all(filter(None, documents), Dumper=_Dumper, sort_keys=False, allow_unicode=True))
