"""Runs controllers through `fleet.testing`, as their authors would, but on the shared control plane."""

import time
import uuid

import pytest

from fleet.testing import Cluster
from support.audit import requests


@pytest.fixture
def cluster(plane):
    """Everything that it and its controllers ask for is logged under a user of its own."""
    user = f"controller-{uuid.uuid4().hex[:10]}"
    with Watched(plane, user) as cluster:
        yield cluster


class Watched(Cluster):
    def __init__(self, plane, user):
        super().__init__(plane.kubeconfig_for(user, ["system:masters"]))
        self._plane, self._user = plane, user

    def until(self, condition):
        """Waits for something that is not the state of one object, and returns it."""
        for _ in self._polling(60):
            if result := condition():
                return result
        raise AssertionError(f"{condition} never held")

    def event(self, name, reason):
        """Waits for an Event about the object of that name, and returns its message."""
        return self.until(lambda: self.events(name, reason))[0]

    def events(self, name, reason):
        found = self.list("v1/Event")
        return [e["message"] for e in found if (e["involvedObject"]["name"], e["reason"]) == (name, reason)]

    def writes(self, since):
        """Those to this namespace, by the controller or the test."""
        marker = f"marker-{time.monotonic_ns()}"
        self.get("v1/ConfigMap", marker)

        def logged():
            made = requests(self._plane, since)
            return made if any(request.name == marker for request in made) else None

        made = self.until(logged)
        return [r for r in made if r.is_write and (r.user, r.namespace) == (self._user, self.namespace)]
