"""Public charts beside the real Helm: `CHARTS=FOLDER pytest -s tests/compositions/packages/beside_helm.py`

FOLDER has a folder for each chart. That holds two versions with their dependencies, unpacked as `1` and `2`,
and the values of the installation and of the change as `values-1.yaml` and `values-2.yaml`.
"""

import os
from pathlib import Path

import pytest
import yaml

from support.beside_helm import Life, compare
from support.node import hollow_node, service_account
from support.sources import ChartRepository


@pytest.mark.timeout(900)
@pytest.mark.parametrize("folder", sorted(Path(os.environ["CHARTS"]).iterdir()), ids=lambda path: path.name)
async def test_each_step_leaves_what_helm_leaves(tenant, packages, tmp_path, folder):
    repository = ChartRepository(tmp_path, accepted=())
    charts = [yaml.safe_load((folder / number / "Chart.yaml").read_text()) for number in "12"]
    values = tuple(yaml.safe_load((folder / f"values-{number}.yaml").read_text()) or {} for number in "12")
    for number in "12":
        repository.push(source=folder / number)
    life = Life(charts[0]["name"], tuple(chart["version"] for chart in charts), values)
    await service_account(tenant.client, tenant.namespace)
    async with repository.running(), hollow_node(tenant.client, tenant.namespace):
        found, steps = await compare(packages, repository, life)
    counts = ", ".join(f"{name} {len(step.objects)}/{len(step.hooks)}" for name, step in steps.items())
    print(f"\n{life.chart} {' to '.join(life.versions)}: objects/writes of hooks: {counts}", *found, sep="\n")
    assert not found
