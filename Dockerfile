# One image for the driver, Ray's nodes and Fleet's containers in synthesis Pods.
FROM python:3.11-slim-bookworm

# A synthesis Pod copies this shell into the synthesizer's container, which may have no libraries.
# Packages are fetched with git and ssh.
RUN apt-get update \
 && apt-get install --yes --no-install-recommends busybox-static git openssh-client \
 && rm -rf /var/lib/apt/lists/*

RUN useradd --uid 65532 --user-group --create-home --home-dir /home/fleet fleet

# Without this file a Ray head asks the cloud providers' metadata addresses where it is.
RUN echo '{}' > /home/fleet/ray_bootstrap_config.yaml

# The dependencies have a layer of their own, which a change to Fleet's code leaves alone.
# Not into a virtual environment: KubeRay may start `ray` from a login shell, which resets the PATH.
COPY pyproject.toml constraints.txt /src/
RUN python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
      < /src/pyproject.toml > /src/requirements.txt \
 && python3 -m pip install --no-cache-dir --constraint /src/constraints.txt --requirement /src/requirements.txt

# For Packages and `fleet synth`, from conda-forge.
COPY fleet/local/download.py /src/
RUN mkdir /tmp/tools \
 && python3 /src/download.py /tmp/tools kubernetes-helm==3.19.0 kustomize==5.7.1 \
 && cp /tmp/tools/prefix/bin/helm /tmp/tools/prefix/bin/kustomize /usr/local/bin \
 && rm -rf /tmp/tools

COPY README.md /src/
COPY fleet /src/fleet
COPY actors /src/actors
COPY bench /src/bench
RUN python3 -m pip install --no-cache-dir --no-deps /src \
 && rm -rf /src

ENV HOME=/home/fleet RAY_USAGE_STATS_ENABLED=0
USER 65532:65532
ENTRYPOINT ["fleet"]
CMD ["run"]
