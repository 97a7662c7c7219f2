"""`fleet bench`: one subcommand for each suite, with that suite's sizes and choices as flags."""

import signal
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import orjson
import typer
from rich.console import Console

from bench import SUITES, report
from bench.plot import plot
from bench.suite import Suite, SuiteRun, WrongResult, load, run_suite
from fleet.cli.flags import ClusterFlags, names
from fleet.errors import UserError

command = typer.Typer(add_completion=False, help="Run a benchmark suite.", subcommand_metavar="SUITE [FLAGS]")


def _flag(name: str, kind: object, default: object, help: str, **settings: Any) -> Parameter:
    option = typer.Option(default, f"--{name.replace('_', '-')}", help=help, **settings)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=kind)


_COMMON = (
    _flag("json", bool, False, "Print JSON instead of a table."),
    _flag("quick", bool, False, "Small sizes, once, without targets."),
    _flag("repeats", int | None, None, "How often to measure.", min=1, show_default="by suite, mostly 3"),
    _flag("output_dir", Path, Path("bench-results"), "Where each suite's JSON and plot go."),
)
# Eager, so that no environment variable can point a benchmark at a cluster.
_CLUSTER = (
    _flag("kubeconfig", str | None, None, "A cluster to use in place of the embedded one.", is_eager=True),
    _flag("context", str | None, None, "A context of that kubeconfig.", is_eager=True),
)


def _run(
    plan: Iterable[tuple[str, Mapping[str, object]]],
    *,
    json: bool,
    quick: bool,
    repeats: int | None,
    output_dir: Path,
    kubeconfig: str | None = None,
    context: str | None = None,
) -> None:
    if context and not kubeconfig:
        raise UserError("--context needs --kubeconfig: a benchmark uses a cluster only when it is named")
    cluster = ClusterFlags(kubeconfig, context).cluster() if kubeconfig else None
    with _writing_to(output_dir):
        output_dir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output_dir).close()
    _clean_up_on_signals()
    runs = []
    try:
        for suite, given in plan:
            runs.append(run_suite(suite, given, repeats=repeats, quick=quick, cluster=cluster))
            if not json:
                Console().print(report.as_table(runs[-1]))
            with _writing_to(output_dir):
                _save(runs[-1], output_dir)
    except WrongResult as error:
        typer.echo(f"wrong result, so no figures: {error}", err=True)
        raise typer.Exit(1) from None
    finally:  # What was measured before a failure is not lost.
        if runs and json:
            typer.echo(_encoded(runs))
        elif runs:
            Console().print(report.environment())


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write to {folder} ({error.strerror}); choose another --output-dir") from None


def _clean_up_on_signals() -> None:
    """SIGTERM acts as Ctrl-C. Otherwise it would leave a fleet running, and namespaces on a named cluster."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


def _encoded(runs: list[SuiteRun]) -> bytes:
    return orjson.dumps(report.as_json(runs), option=orjson.OPT_INDENT_2)


def _save(run: SuiteRun, folder: Path) -> None:
    (folder / f"{run.title}.json").write_bytes(_encoded([run]))
    try:
        plot(run, folder / f"{run.title}.svg")
    except ImportError:
        run.progress("no plot, since matplotlib is missing: install fleet-reconciler[bench]")


def _register(name: str, summary: str, run: Callable[..., None], flags: Iterable[Parameter]) -> None:
    vars(run)["__signature__"] = Signature([*flags, *_COMMON])  # Typer reads the flags from it.
    command.command(name, help=summary)(run)


def _folder_flags(folders: Mapping[str, str]) -> list[Parameter]:
    settings = {"metavar": "DIR", "exists": True, "file_okay": False}
    return [_flag(key, Path | None, None, help, **settings) for key, help in folders.items()]


def _add(name: str, suite: Suite) -> None:
    def run(**flags: Any) -> None:
        _run(
            [(name, {key: flags.pop(key) for key in (*suite.sizes, *suite.choices, *suite.folders)})], **flags
        )

    sizes = [
        _flag(key, int | None, None, size.help, min=size.least, max=size.most, show_default=str(size.default))
        for key, size in suite.sizes.items()
    ]
    choices = [
        _flag(key, str, choice.values[0], choice.help, metavar="|".join(choice.values))
        for key, choice in suite.choices.items()
    ]
    own = [*sizes, *choices, *_folder_flags(suite.folders)]
    _register(name, suite.summary, run, [*own, *(_CLUSTER if suite.portable else ())])


def _all(suites: str, **flags: Any) -> None:
    wanted = names([suites]) or SUITES
    if unknown := [name for name in wanted if name not in SUITES]:
        raise UserError(f"--suites must be among {', '.join(SUITES)}, not {unknown[0]!r}")
    folders = {key: flags.pop(key) for key in _FOLDERS}
    plan = [(name, variant | folders) for name in wanted for variant in load(name).variants()]
    # A quick run is on processes anyway.
    _run(
        [(name, variant) for name, variant in plan if not (flags["quick"] and "runtime" in variant)], **flags
    )


_FOLDERS = {key: help for name in SUITES for key, help in load(name).folders.items()}
for _name in SUITES:
    _add(_name, load(_name))
_register(
    "all",
    "Run every suite at its default size, and with each of its choices.",
    _all,
    [_flag("suites", str, "", "Only these, separated by commas."), *_folder_flags(_FOLDERS), *_CLUSTER],
)
