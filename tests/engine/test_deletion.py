"""The rule for deleting, and that nothing goes round it."""

import ast
from dataclasses import fields, replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fleet
from fleet.engine.deletion import DeletionDecision, DeletionFacts, decide, is_marked_to_stay

DATA = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
]
RIGHTS = [
    ("rbac.authorization.k8s.io", kind)
    for kind in ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")
]
OTHERS = [("", "ConfigMap"), ("apps", "StatefulSet"), ("example.com", "Namespace"), ("example.com", "Role")]

kinds = st.sampled_from(DATA + RIGHTS + OTHERS)
cases = st.builds(DeletionFacts, **{field.name: st.booleans() for field in fields(DeletionFacts)})


@given(kinds, cases)
@settings(max_examples=1000)
def test_only_once_its_replacement_works_no_data_without_a_yes_and_never_what_fleet_did_not_make(kind, case):
    if case.ordered or decide(*kind, case) is not DeletionDecision.DELETE:
        return
    assert case.replaced or kind in RIGHTS
    assert not case.marked_to_stay
    assert case.approved or not (kind in DATA or case.irreplaceable)
    assert kind not in DATA or (case.created and not case.occupied)


@given(kinds, cases)
def test_nothing_waits_for_what_would_not_let_it_go(kind, case):
    verdict = decide(*kind, case)
    assert decide(*kind, replace(case, ordered=True)) is DeletionDecision.DELETE
    assert verdict is not DeletionDecision.WAIT or not (case.replaced or kind in RIGHTS)
    if verdict is DeletionDecision.HOLD:
        assert decide(*kind, replace(case, approved=True)) is DeletionDecision.DELETE
    if verdict is DeletionDecision.KEEP:
        assert case.marked_to_stay or kind in DATA
        assert decide(*kind, replace(case, approved=True, replaced=True)) is DeletionDecision.KEEP


@pytest.mark.parametrize(
    ("metadata", "stays"),
    [
        ({"annotations": {"helm.sh/resource-policy": " Keep "}}, True),
        ({"annotations": {"helm.sh/resource-policy": "delete"}}, False),
        ({"annotations": {"argocd.argoproj.io/sync-options": "Prune=confirm"}}, True),
        ({"annotations": {"argocd.argoproj.io/sync-options": "Prune=true,Validate=false"}}, False),
        ({"labels": {"kustomize.toolkit.fluxcd.io/prune": "enabled"}}, False),
        ({"annotations": None, "labels": ["kustomize.toolkit.fluxcd.io/prune"]}, False),
    ],
)
def test_a_mark_is_read_as_people_write_it(metadata, stays):
    assert is_marked_to_stay({"metadata": metadata}) == stays


def test_no_other_code_sends_a_delete_but_for_fleets_own_objects():
    root, senders = Path(fleet.__file__).parent, set()
    for path in (*root.rglob("*.py"), *(root.parent / "actors").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            call = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
            if call.endswith("client.delete") or (isinstance(node, ast.Constant) and node.value == "DELETE"):
                senders.add(path.relative_to(root.parent).as_posix().removeprefix("fleet/"))
    assert senders == {
        "engine/deletion.py",
        # Slices, rollout records, previews' Secrets, synthesis Pods and Leases.
        "compositions/slices/store.py",
        "compositions/rollouts/store.py",
        *(f"compositions/diff/{name}.py" for name in ("cleanup", "client", "server")),
        *(f"compositions/runners/pod/{name}.py" for name in ("cleanup", "control")),
        "kube/lease.py",
        "compositions/sets/controller.py",  # The Synthesizer of a set that is gone.
        # The Secret and the TargetCluster that `fleet cluster add` made.
        "cli/cluster.py",
        # Clients, and what stands in for a user or a kubelet.
        *("kube/client.py", "compositions/preflight/dry_run_client.py"),
        *("cli/demo.py", "testing.py", "local/node/agent.py"),
        *("local/node/hollow.py", "local/node/registration.py"),
    }
