"""What the two operators of the `operator` suite have in common: a Kit has three ConfigMaps."""

from typing import Any

GROUP, VERSION, PLURAL = "bench.fleet.example", "v1", "kits"


def config_maps(name: str, level: str) -> list[dict[str, Any]]:
    return [
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": f"{name}-{part}", "labels": {"kit": name}},
            "data": {"part": str(part), "level": level},
        }
        for part in range(3)
    ]
