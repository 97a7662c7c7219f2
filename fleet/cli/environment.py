"""Every flag is also an environment variable."""

from typing import Any

from typer.core import TyperOption


def read_environment(command: Any) -> None:
    """Let FLEET_MAX_SHARDS stand for --max-shards, and so on, in a command and its subcommands."""
    for option in command.params:
        if isinstance(option, TyperOption) and not (option.is_eager or option.envvar):
            option.envvar = "FLEET_" + max(option.opts, key=len).lstrip("-").replace("-", "_").upper()
            # Help would be twice as long. Errors still name the variable.
            option.show_envvar = False
    for subcommand in getattr(command, "commands", {}).values():
        read_environment(subcommand)
