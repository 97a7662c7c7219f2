"""What the names in `--controllers` stand for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from fleet.cli.composition_flags import CompositionFlags
from fleet.cli.flags import flag, names, namespace_name
from fleet.cli.flux_flags import FluxFlags
from fleet.custom.adapter import ControllerAdapter, Reference, refuse_clashes
from fleet.engine.controller import EngineController
from fleet.errors import UserError

ControllersFlag = Annotated[
    str, flag("Fleet", "Any of compositions, flux, rivven and MODULE:ATTRIBUTE.", "NAME,...")
]
DEFAULT_CONTROLLERS = "compositions"


@dataclass(frozen=True)
class ControllerFlags:
    controllers: ControllersFlag = DEFAULT_CONTROLLERS
    compositions: CompositionFlags = field(default_factory=CompositionFlags)
    flux: FluxFlags = field(default_factory=FluxFlags)
    rivven_namespace: Annotated[str, flag("Rivven", "Handle only this namespace.", "NAME")] = ""

    def chosen(self, namespace: str = "fleet-system", fence: float | None = None) -> list[EngineController]:
        known = {
            "compositions": lambda: self.compositions.controller(namespace, fence),
            "flux": self.flux.controller,
            "rivven": self._rivven,
        }
        wanted = names([self.controllers])
        if not wanted or not all(name in known or ":" in name for name in wanted):
            choices = f"{', '.join(known)} and MODULE:ATTRIBUTE"
            raise UserError(f"--controllers must be among {choices}, not {self.controllers!r}")
        here = str(Path.cwd())
        chosen = [
            known[name]() if name in known else ControllerAdapter(Reference(name, here)) for name in wanted
        ]
        refuse_clashes(chosen)
        return chosen

    def _rivven(self) -> EngineController:
        scope = self.rivven_namespace and namespace_name("--rivven-namespace", self.rivven_namespace)
        return ControllerAdapter(Reference("fleet.rivven:controller", namespace=scope))
