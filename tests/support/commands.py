"""Commands in the test's own process, which spares the second that each takes to start."""

import asyncio
import contextlib
import io

from fleet.cli import main


async def said(kubeconfig, name, *arguments):
    """What the command prints. A refusal raises UserError. Call one at a time."""
    words = [*arguments, "--kubeconfig", str(kubeconfig)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        await asyncio.to_thread(main.load(name).main, words, standalone_mode=False)
    return printed.getvalue()
