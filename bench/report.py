"""Results as JSON or as a table, with the versions and the hardware that produced them."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, Final

import psutil
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from bench.suite import Measurement, SuiteRun
from fleet.local.binaries import ETCD, KUBERNETES

_FORMAT: Final = 1
_PACKAGES: Final = ("fleet-reconciler", "numpy", "ray", "httptools", "uvloop")


def as_json(runs: Sequence[SuiteRun]) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "results": [_entry(run, result) for run in runs for result in run.results],
        "suites": {
            run.title: {
                "sizes": run.sizes,
                "repeats": run.repeats,
                "quick": run.quick,
                "embedded": not run.cluster,
            }
            | ({"kubernetes": run.kubernetes} if run.cluster else {})
            | ({"notes": run.notes} if run.notes else {})
            for run in runs
        },
        "versions": _versions(),
        "hardware": _hardware(),
    }


def environment() -> Group:
    machine = "{cpu}, {cores} cores, {memory_gib} GiB, {system}".format_map(_hardware())
    software = ", ".join(f"{name} {number}" for name, number in _versions().items())
    return Group(Text(machine), Text(software))


def _entry(run: SuiteRun, result: Measurement) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "suite": result.suite,
        "id": result.id,
        "name": result.name,
        "value": result.value,
        "unit": result.unit,
        "min": min(result.samples),
        "max": max(result.samples),
    }
    if run.variant:
        entry["variant"] = run.variant
    if result.target is not None:
        entry |= {"target": result.target, "bound": _bound(result), "met": result.met}
    return entry


def _bound(result: Measurement) -> str:
    return "at least" if result.at_most is None else "at most"


def as_table(run: SuiteRun) -> Group:
    table = Table("figure", Column("median", justify="right"), "unit", "range", "target", box=None)
    for result in run.results:
        low, high = _figure(min(result.samples)), _figure(max(result.samples))
        spread = "" if low == high else f"{low} to {high}"
        table.add_row(Text(result.name), _figure(result.value), Text(result.unit), spread, _verdict(result))
    settings = ", ".join(f"{name} {value:,}" for name, value in {**run.sizes, "repeats": run.repeats}.items())
    where = f", on the named cluster (Kubernetes {run.kubernetes})" if run.cluster else ""
    return Group(Text(f"{run.title}: {settings}{where}", "bold"), table, *map(Text, run.notes), Text())


def _verdict(result: Measurement) -> Text:
    if result.target is None:
        return Text()
    verdict = ("met", "green") if result.met else ("MISSED", "red")
    return Text.assemble(f"{_bound(result)} {_figure(result.target)}: ", verdict)


def _figure(value: float) -> str:
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4g}" if abs(value) >= 1 else f"{value:.3g}"


def _versions() -> dict[str, str]:
    embedded = {"embedded-kubernetes": KUBERNETES, "embedded-etcd": ETCD}
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES} | embedded


def _hardware() -> dict[str, Any]:
    return {
        "cpu": _cpu(),
        "cores": psutil.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }


def _cpu() -> str:
    with suppress(OSError):
        if model := re.search(r"^model name\s*:\s*(.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return model[1]
    return platform.processor() or platform.machine()
