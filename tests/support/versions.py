"""The version of Kubernetes under test, which `make test-oldest` lowers."""

import pytest

from fleet.local.binaries import KUBERNETES

MINOR = int(KUBERNETES.split(".")[1])


def since(minor, feature):
    """Marks a test that an older server cannot stage."""
    return pytest.mark.skipif(minor > MINOR, reason=f"needs {feature}, as in Kubernetes 1.{minor}")
