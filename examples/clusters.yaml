# A greeting on every target. Try it with: fleet dev --clusters 2 -f examples/clusters.yaml
apiVersion: fleet.reconciler/v1
kind: Package
metadata: {name: cluster-greeting}
spec:
  resources:
    - apiVersion: v1
      kind: Namespace
      metadata: {name: greeting}
    - apiVersion: v1
      kind: ConfigMap
      metadata: {namespace: greeting, name: greeting}
      data: {text: "Hello, ${env.CLUSTER}"}
---
apiVersion: fleet.reconciler/v1
kind: CompositionSet
metadata: {name: cluster-greeting}
spec:
  clusters: {}
  template:
    metadata: {namespace: default}
    spec:
      synthesizer: {name: cluster-greeting}
      synthesisEnv:
        - {name: CLUSTER, value: "${cluster.metadata.name}"}
