"""What a container is given from the API server: its variables and its volumes."""

import base64
import os
import re

from fleet.kube.kinds import CONFIG_MAP, SECRET, VOLUME_CLAIM, Kind
from fleet.local.node.sandbox import expand
from support.waiting import eventually

_ACCOUNT = Kind("", "v1", "ServiceAccount", "serviceaccounts")
_FOR_EVER = 1e6


class Inputs:
    def __init__(self, client, pod):
        self._client, self._pod, self._namespace = client, pod, pod["metadata"]["namespace"]

    async def variables(self, container):
        assert "envFrom" not in container
        found = {}
        for variable in container.get("env", ()):
            match variable.get("valueFrom"):
                case None:
                    value = expand(variable.get("value", ""), found)
                case {"fieldRef": {"fieldPath": path}}:
                    value = self._field(path)
                case {"secretKeyRef": reference}:
                    value = (await self._secret(reference["name"]))[reference["key"]].decode()
                case other:
                    raise NotImplementedError(other)
            found[variable["name"]] = value
        return found

    async def volume(self, volume, folder, claims):
        """The folder to mount: the one given, or for a claim one under `claims`, which outlives the Pod."""
        if claim := volume.get("persistentVolumeClaim"):
            folder = claims / (await self._find(VOLUME_CLAIM, claim["claimName"]))["spec"]["volumeName"]
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, 0, self._pod["spec"].get("securityContext", {}).get("fsGroup", 0))
        folder.chmod(0o777 if "emptyDir" in volume else 0o775)
        for source in volume.get("projected", {}).get("sources", [volume]):
            for name, content in (await self._files(source)).items():
                (folder / name).write_bytes(content)
        return folder

    async def _files(self, source):
        match source:
            case {"emptyDir": _} | {"persistentVolumeClaim": _}:
                return {}
            case {"secret": {"secretName": name}}:
                return await self._secret(name)
            case {"configMap": {"name": name}}:
                return {
                    key: text.encode() for key, text in (await self._find(CONFIG_MAP, name))["data"].items()
                }
            case {"downwardAPI": {"items": items}}:
                return {item["path"]: self._field(item["fieldRef"]["fieldPath"]).encode() for item in items}
            case {"serviceAccountToken": {"path": path}}:
                spec = {
                    "boundObjectRef": {
                        "kind": "Pod",
                        "apiVersion": "v1",
                        "name": self._field("metadata.name"),
                    }
                }
                url = _ACCOUNT.path(self._namespace, self._pod["spec"]["serviceAccountName"], "token")
                return {
                    path: (await self._client.request("POST", url, body={"spec": spec}))["status"][
                        "token"
                    ].encode()
                }
        raise NotImplementedError(source)

    def _field(self, path):
        part, field, key = re.fullmatch(r"(\w+)\.(\w+)(?:\['(.*)'\])?", path).groups()
        return self._pod[part][field].get(key, "") if key else self._pod[part][field]

    async def _secret(self, name):
        return {
            key: base64.b64decode(value) for key, value in (await self._find(SECRET, name))["data"].items()
        }

    def _find(self, kind, name):
        return eventually(lambda: self._client.find(kind, self._namespace, name), _FOR_EVER)
