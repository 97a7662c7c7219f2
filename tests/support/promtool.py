"""Prometheus's own checker, and the queries that the chart has for it."""

import json
import shutil
import subprocess
from functools import cache

from fleet.errors import UserError
from fleet.local.tools import apt_program
from support.chart import the


@cache
def _program():
    """conda-forge's Prometheus lacks it. Debian 13 moved it into a package of its own."""
    try:
        return shutil.which("promtool") or apt_program("promtool", "prometheus", "promtool")
    except UserError:
        return apt_program("promtool", "promtool", "promtool")


def promtool(*arguments, text=None):
    result = subprocess.run([_program(), *map(str, arguments)], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def alerts(objects):
    return [rule for group in the(objects, "PrometheusRule")["spec"]["groups"] for rule in group["rules"]]


def dashboard_queries(objects):
    (text,) = the(objects, "ConfigMap")["data"].values()
    return [target["expr"] for panel in json.loads(text)["panels"] for target in panel["targets"]]
