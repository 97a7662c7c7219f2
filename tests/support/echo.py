"""A Python synthesizer whose output shows which version of a composition it was made from."""


def synthesize(resource_list, env):
    metadata = {"name": env["COMPOSITION_NAME"]}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"version": env["VERSION"]}}
    ]
