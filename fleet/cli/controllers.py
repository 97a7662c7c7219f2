"""What the names in `--controllers` stand for."""

from dataclasses import dataclass, field
from typing import Annotated

from fleet.cli.composition_flags import CompositionFlags
from fleet.cli.flags import flag, names
from fleet.cli.flux_flags import FluxFlags
from fleet.engine.controller import Controller
from fleet.errors import UserError

ControllersFlag = Annotated[str, flag("Fleet", "The controllers, separated by commas.", "NAME,...")]
DEFAULT_CONTROLLERS = "compositions"


@dataclass(frozen=True)
class ControllerFlags:
    controllers: ControllersFlag = DEFAULT_CONTROLLERS
    compositions: CompositionFlags = field(default_factory=CompositionFlags)
    flux: FluxFlags = field(default_factory=FluxFlags)

    def chosen(self, namespace: str = "fleet-system") -> list[Controller]:
        known = {
            "compositions": lambda: self.compositions.controller(namespace),
            "flux": self.flux.controller,
        }
        wanted = names([self.controllers])
        if not wanted or not known.keys() >= set(wanted):
            raise UserError(f"--controllers must be among {', '.join(known)}, not {self.controllers!r}")
        return [known[name]() for name in wanted]
