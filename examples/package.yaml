# The same resources for every tenant:  fleet dev -f examples/package.yaml
# Then:                                 kubectl get compositions,configmaps --all-namespaces
apiVersion: fleet.reconciler/v1
kind: Package
metadata: {name: greeting}
spec:
  resources:
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: greeting}
      data: {text: "Hello, ${composition.metadata.namespace}"}
---
apiVersion: fleet.reconciler/v1
kind: CompositionSet
metadata: {name: greeting}
spec:
  namespaces: {matchLabels: {plan: paid}}
  template:
    spec:
      synthesizer: {name: greeting}
---
apiVersion: v1
kind: Namespace
metadata: {name: acme, labels: {plan: paid}}
