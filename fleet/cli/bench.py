"""`fleet bench`: one subcommand for each suite, with that suite's sizes as flags."""

from collections.abc import Mapping, Sequence
from inspect import Parameter, Signature, signature
from typing import Annotated

import orjson
import typer
from rich.console import Console

from bench import SUITES, report
from bench.suite import Size, WrongResult, load, run_suite

command = typer.Typer(add_completion=False, help="Run a benchmark suite.", subcommand_metavar="SUITE [FLAGS]")


def _add(name: str, summary: str, suites: Sequence[str], sizes: Mapping[str, Size]) -> None:
    def run(
        json: Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")] = False,
        quick: Annotated[bool, typer.Option("--quick", help="Small sizes, once, without targets.")] = False,
        repeats: Annotated[int | None, typer.Option(min=1, help="How often to measure.")] = None,
        **given: int | None,
    ) -> None:
        try:
            runs = [run_suite(suite, given, repeats=repeats, quick=quick) for suite in suites]
        except WrongResult as error:
            typer.echo(f"wrong result, so no figures: {error}", err=True)
            raise typer.Exit(1) from None
        if json:
            typer.echo(orjson.dumps(report.as_json(runs), option=orjson.OPT_INDENT_2))
        else:
            Console().print(report.as_tables(runs))

    # Typer reads the flags from the signature, so the sizes take the place of **given there.
    *common, _ = signature(run).parameters.values()
    vars(run)["__signature__"] = Signature([*common, *(_flag(*entry) for entry in sizes.items())])
    command.command(name, help=summary)(run)


def _flag(name: str, size: Size) -> Parameter:
    option = typer.Option(None, min=size.least, max=size.most, help=size.help, show_default=str(size.default))
    return Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=int | None)


for _name in SUITES:
    _add(_name, load(_name).summary, [_name], load(_name).sizes)
_add("all", "Run every suite at its default size.", SUITES, {})
