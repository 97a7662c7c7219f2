import pytest
import yaml

from fleet.compositions import api
from fleet.compositions.crds import definitions
from fleet.kube.errors import Invalid
from fleet.kube.install import apply_all
from fleet.kube.kinds import Kind

TYPES = {
    "Composition": api.Composition,
    "ResourceSlice": api.ResourceSlice,
    "Symphony": api.Symphony,
    "Synthesizer": api.Synthesizer,
}
SAMPLES = {"string": "1", "integer": 2**63 - 1, "boolean": True}


@pytest.fixture(scope="module")
def theirs(upstream):
    crds = [yaml.load(path.read_text(), yaml.CSafeLoader) for path in (upstream / "eno" / "crds").iterdir()]
    return {crd["spec"]["names"]["kind"]: crd for crd in crds}


def version(crd):
    return crd["spec"]["versions"][0]


def fields(schema, path=""):
    """Each field's path, with all that decides what is accepted and stored there."""
    facts = {key: schema.get(key) for key in ("type", "default", "maxItems", "maxLength")}
    facts["time"] = schema.get("format") == "date-time"
    facts["required"] = sorted(schema.get("required", []))
    facts["rules"] = [rule["rule"] for rule in schema.get("x-kubernetes-validations", [])]
    found = {path: facts}
    if not path.endswith((".labelSelector", ".podOverrides.resources", ".affinity")):
        members = {
            **schema.get("properties", {}),
            "[]": schema.get("items"),
            "*": schema.get("additionalProperties"),
        }
        for name, member in members.items():
            found |= fields(member, f"{path}.{name}") if member else {}
    return found


def filled(schema, name=""):
    """A value with every field of the schema set."""
    if "properties" in schema:
        return {key: filled(member, key) for key, member in schema["properties"].items()}
    if "additionalProperties" in schema:
        return {"key": filled(schema["additionalProperties"])}
    if "items" in schema:
        return [filled(schema["items"])]
    if schema.get("format") == "date-time":
        return "2024-01-02T03:04:05Z"
    if name.endswith("Timeout"):
        return "1m"
    return 1 if schema.get("format") == "int32" or "anyOf" in schema else SAMPLES.get(schema["type"], {})


async def install(client, crd, group):
    """Under a group of its own, so that other tests on this control plane do not see it."""
    spec = {**crd["spec"], "group": group}
    kind = Kind(group, "v1", spec["names"]["kind"], spec["names"]["plural"], spec["scope"] == "Namespaced")
    await apply_all(client, [{**crd, "metadata": {"name": kind.resource}, "spec": spec}])
    return kind


async def store(client, kind, namespace, name, body):
    metadata = {"name": name, "namespace": namespace} if kind.namespaced else {"name": f"{namespace}-{name}"}
    obj = await client.create(
        kind, {**body, "apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}
    )
    return await client.replace(kind, {**obj, "status": body.get("status", {})}, subresource="status")


@pytest.mark.parametrize("ours", definitions(), ids=lambda crd: crd["spec"]["names"]["kind"])
def test_ours_are_enos_with_conditions_and_other_columns(ours, theirs):
    other = theirs[ours["spec"]["names"]["kind"]]
    assert ours["metadata"]["name"] == other["metadata"]["name"]
    assert {**ours["spec"], "versions": 0} == {**other["spec"], "versions": 0}
    aside = {"schema": 0, "additionalPrinterColumns": 0}
    assert version(ours) | aside == version(other) | aside
    mine, expected = (fields(version(crd)["schema"]["openAPIV3Schema"]) for crd in (ours, other))
    assert {path: facts for path, facts in mine.items() if ".status.conditions" not in path} == expected
    assert (".status.conditions" in mine) == (ours["spec"]["names"]["kind"] in ("Composition", "Symphony"))


@pytest.mark.parametrize("ours", definitions(), ids=lambda crd: crd["spec"]["names"]["kind"])
async def test_all_that_enos_accept_is_stored_whole_and_parses(ours, theirs, client, namespace):
    kind = await install(client, ours, "fleet.crds.test")
    body = filled(version(theirs[kind.kind])["schema"]["openAPIV3Schema"])
    stored = await store(client, kind, namespace, "full", body)
    assert (stored["spec"], stored["status"]) == (body["spec"], body["status"])
    assert api.parse(stored, TYPES[kind.kind]).spec != TYPES[kind.kind]().spec
    bare = await store(client, kind, namespace, "bare", {})
    assert api.parse(bare, TYPES[kind.kind]).spec == TYPES[kind.kind]().spec


async def test_odd_values_that_the_server_takes_still_parse(client, namespace):
    kind = await install(client, definitions()[0], "fleet.crds.test")
    spec = {"synthesizer": {"labelSelector": {"matchLabels": 1}}, "bindings": None, "dependsOn": [{}]}
    times = {
        "initialized": "0000-01-01T00:00:00Z",
        "synthesized": "2024-01-01T00:00:00+99:99",
        "reconciled": "2024-01-01t00:00:00x5z",
        "ready": "2024-01-01T00:00:00.123456789012Z",
    }
    status = {
        "currentSynthesis": {"uuid": "u", "attempts": 2.0, "results": [{"tags": {"ready": "x"}}], **times}
    }
    stored = await store(client, kind, namespace, "odd", {"spec": spec, "status": status})
    current = api.parse(stored, api.Composition).status.current_synthesis
    assert (current.uuid, current.attempts, current.ready.year) == ("u", 2, 2024)
    assert current.initialized is current.synthesized is current.reconciled is None


async def test_the_server_fills_in_defaults_and_refuses_what_eno_refuses(client, namespace):
    compositions, _, _, synthesizers = definitions()
    kind = await install(client, synthesizers, "fleet.crds.test")
    stored = await store(client, kind, namespace, "plain", {"spec": {}})
    assert stored["spec"] == {"command": ["synthesize"], "execTimeout": "10s", "podTimeout": "2m"}
    kind = await install(client, compositions, "fleet.crds.test")
    with pytest.raises(Invalid, match="needs a name"):
        await store(client, kind, namespace, "nameless", {"spec": {"synthesizer": {}}})
