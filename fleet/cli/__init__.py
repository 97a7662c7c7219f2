"""The `fleet` command, one module for each subcommand."""
