"""What the private Ray runs as each worker: Ray's own program, without its serializers for other libraries.

Those load pydantic twice over. Fleet gives an actor only bytes, paths and plain records.
"""

import runpy
import sys

if __name__ == "__main__":
    del sys.path[0]  # This file's neighbours must not hide a user's modules.
    from ray.util import serialization_addons

    serialization_addons.apply = lambda context: None
    runpy.run_module("ray._private.workers.default_worker", run_name="__main__")
