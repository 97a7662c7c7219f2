# One image for the driver, Ray's nodes and Fleet's containers in synthesis Pods.
FROM python:3.11-slim-bookworm

# A synthesis Pod copies this shell into the synthesizer's container, which may have no libraries.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends busybox-static \
 && rm -rf /var/lib/apt/lists/*

RUN useradd --uid 65532 --user-group --create-home --home-dir /home/fleet fleet

# Without this file a Ray head asks the cloud providers' metadata addresses where it is.
RUN echo '{}' > /home/fleet/ray_bootstrap_config.yaml

COPY pyproject.toml constraints.txt README.md /src/
COPY fleet /src/fleet
COPY actors /src/actors
COPY bench /src/bench
# Not into a virtual environment: KubeRay may start `ray` from a login shell, which resets the PATH.
RUN python3 -m pip install --no-cache-dir --constraint /src/constraints.txt /src \
 && rm -rf /src

ENV HOME=/home/fleet RAY_USAGE_STATS_ENABLED=0
USER 65532:65532
ENTRYPOINT ["fleet"]
CMD ["run"]
