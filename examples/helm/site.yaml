# A Helm chart as a synthesizer. With helm on the PATH, from the repository's root:
#
#   fleet render -f examples/helm/site.yaml
#   fleet dev -f examples/helm/site.yaml
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: helm-site
spec:
  image: registry.example.com/site-chart:1  # For Pods: Fleet's image, with the chart copied in.
  command: [fleet, synth, helm, examples/helm/chart, --values-from, settings]
  refs:
    - key: settings
      resource: {version: v1, kind: ConfigMap}
    - key: login
      resource: {version: v1, kind: Secret}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-values
data:
  values.yaml: |
    greeting: welcome
---
apiVersion: v1
kind: Secret
metadata:
  name: shop-login
stringData:
  password: correct-horse-battery
---
apiVersion: eno.azure.io/v1
kind: Composition
metadata:
  name: shop
spec:
  synthesizer:
    name: helm-site
  bindings:
    - key: settings
      resource: {name: shop-values}
    - key: login
      resource: {name: shop-login}
