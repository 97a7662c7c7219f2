"""Small objects for tests of the client."""

import uuid

from fleet.kube.kinds import Kind


def config_map(namespace, name, labels=None, **data):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def new_crd(versions=("v1",)):
    """A CRD that takes any content, in a group of its own, and its first version."""
    kind = Kind(f"g{uuid.uuid4().hex[:10]}.example.com", versions[0], "Widget", "widgets")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return kind, {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced",
            "names": {"kind": kind.kind, "plural": kind.plural},
            "versions": [
                {"name": version, "served": True, "storage": version == kind.version, "schema": schema}
                for version in versions
            ],
        },
    }


class Mirror:
    """A watch's sink that keeps the objects by name, and a record of the calls."""

    def __init__(self):
        self.objects = {}
        self.events = []
        self.errors = []
        self.lists = 0

    def listing(self):
        self._incoming = []
        return self._incoming.append

    def listed(self, version):
        self.objects = {obj["metadata"]["name"]: obj for obj in self._incoming}
        self.lists += 1

    def changed(self, obj):
        self.objects[obj["metadata"]["name"]] = obj
        self.events.append(("changed", obj["metadata"]["name"]))

    def deleted(self, obj):
        self.objects.pop(obj["metadata"]["name"], None)
        self.events.append(("deleted", obj["metadata"]["name"]))

    def failed(self, error):
        self.errors.append(error)
