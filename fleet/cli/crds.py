"""`fleet crds`."""

import sys

import orjson
import yaml

from fleet.cli.controllers import DEFAULT_CONTROLLERS, ControllerFlags, ControllersFlag


def command(controllers: ControllersFlag = DEFAULT_CONTROLLERS) -> None:
    """Print the CustomResourceDefinitions as YAML, for `kubectl apply --server-side -f -`."""
    crds = [crd for controller in ControllerFlags(controllers).chosen() for crd in controller.crds()]
    # Through JSON, or schemas that are used twice would come out as YAML anchors.
    yaml.safe_dump_all(orjson.loads(orjson.dumps(crds)), sys.stdout, explicit_start=True, sort_keys=False)
