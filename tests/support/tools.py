"""The programs that the Helm and Kustomize examples call."""

import os

from fleet.local import binaries, tools
from support.fleet import COMMAND


def path_with_tools():
    """A PATH that has `fleet`, `helm` and `kubectl`."""
    folders = COMMAND.parent, tools.helm().parent, binaries.locate(), os.environ["PATH"]
    return os.pathsep.join(map(str, folders))
