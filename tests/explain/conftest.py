from support.controllers import cluster  # noqa: F401
