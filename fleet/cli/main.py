"""The `fleet` command: finds the subcommand, and turns a person's mistake into one line."""

import gc
import importlib
import sys
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand, TyperGroup

from fleet.cli.environment import read_environment
from fleet.cli.signature import flattened
from fleet.errors import UserError
from fleet.kube.errors import KubeError
from fleet.logs import printable

# `fleet NAME` is `command` in fleet/cli/NAME.py: a function, or a Typer if it has subcommands.
# The module may also have DEFAULTS, its own defaults for shared flags. It is imported only when used.
COMMANDS = {
    "demo": "Converge a sample fleet on a local control plane, show a repair and a halted rollout, and exit.",
    "dev": "Run the controllers on a local control plane.",
    "run": "Run the controllers against a cluster.",
    "status": "Show the fleet at a glance.",
    "get": "List compositions, with filters.",
    "ui": "Serve a web page that shows the fleet.",
    "explain": "Say why an object is not ready, or not gone.",
    "diff": "Show what a changed synthesizer would do to its compositions.",
    "pause": "Stop every write for some objects, or for the whole fleet.",
    "resume": "End a pause.",
    "rollout": "Watch and steer a change of a synthesizer.",
    "cluster": "Add, list and remove the clusters that resources go to.",
    "preflight": "List what Fleet would do on a cluster, and write nothing.",
    "release": "Remove Fleet's finalizers and marks, after an uninstall.",
    "render": "Run one composition's synthesizer, and show what goes in and what comes out.",
    "synth": "Ready-made synthesizers around Helm and Kustomize.",
    "node": "Stand in for a node, and run synthesis Pods on this machine.",
    "crds": "Print the CustomResourceDefinitions as YAML.",
    "place": "Plan which tenant goes to which shard, for a file or a cluster.",
    "bench": "Run a benchmark suite.",
}

_HELP_FLAGS = ["-h", "--help"]


def load(name: str) -> Any:
    module = importlib.import_module(f"fleet.cli.{name}")
    app = module.command
    if not isinstance(app, typer.Typer):
        app = typer.Typer(add_completion=False)
        settings = {"default_map": getattr(module, "DEFAULTS", None)}
        app.command(name, context_settings=settings)(flattened(module.command))
    command = typer.main.get_command(app)
    read_environment(command)
    return command


class _Commands(TyperGroup):
    """Lists the commands from their summaries alone, and loads the one that is called."""

    def __init__(self, **attributes: Any) -> None:
        super().__init__(**attributes)
        for name, summary in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in COMMANDS:
            self.add_command(load(args[0]), args[0])
        return super().resolve_command(ctx, args)


_app = typer.Typer(cls=_Commands, add_completion=False, context_settings={"help_option_names": _HELP_FLAGS})


@_app.callback(invoke_without_command=True)
def _fleet(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Keeps the same software running for very many Kubernetes tenants, and changes it safely.

    Every flag is also an environment variable: --max-shards is FLEET_MAX_SHARDS.
    """
    if version:
        print("fleet", importlib.import_module("importlib.metadata").version("fleet-reconciler"))
        raise typer.Exit


def main(arguments: list[str] | None = None) -> NoReturn:
    gc.set_threshold(10_000)  # Or a fifth of the start goes into looking for garbage among the imports.
    try:
        status = typer.main.get_command(_app).main(
            (sys.argv[1:] if arguments is None else arguments) or ["--help"],
            prog_name="fleet",
            standalone_mode=False,
        )
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        path = context.command_path if context else "fleet"
        _refuse(f"{error.format_message().rstrip('.')} (see `{path} --help`)")
    except (UserError, KubeError) as error:
        _refuse(str(error))
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)


def _refuse(message: str) -> NoReturn:
    print("fleet:", printable(" ".join(line.strip() for line in message.split("\n"))), file=sys.stderr)
    sys.exit(2)
