# A composition with an input:  fleet dev -f examples/input.yaml
# Change the input, and the quota follows:
#
#   kubectl patch configmap plan -p '{"data": {"tier": "large"}}'
#   kubectl get resourcequota quota
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: quota
spec:
  refs:
    - key: plan
      resource:
        version: v1
        kind: ConfigMap
  image: python:3.11-slim
  command:
    - python3
    - -c
    - |
      import json, sys

      (plan,) = json.load(sys.stdin)["items"]
      pods = {"small": "10", "large": "100"}[plan["data"]["tier"]]
      quota = {
          "apiVersion": "v1",
          "kind": "ResourceQuota",
          "metadata": {"name": "quota"},
          "spec": {"hard": {"pods": pods}},
      }
      json.dump({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": [quota]}, sys.stdout)
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: plan
  namespace: default
data:
  tier: small
---
apiVersion: eno.azure.io/v1
kind: Composition
metadata:
  name: quota
  namespace: default
spec:
  synthesizer:
    name: quota
  bindings:
    - key: plan
      resource:
        name: plan
