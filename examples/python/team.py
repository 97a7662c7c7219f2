"""A synthesizer as a Python function. It runs in a warm worker, so a synthesis starts no process."""


def synthesize(resource_list, env):
    """Lets a group edit the composition's namespace."""
    rbac = "rbac.authorization.k8s.io"
    return [
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "RoleBinding",
            "metadata": {"name": env["COMPOSITION_NAME"]},
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "edit"},
            "subjects": [{"apiGroup": rbac, "kind": "Group", "name": env["GROUP"]}],
        }
    ]
