# A kustomization as a synthesizer. With kubectl or kustomize on the PATH, from the repository's root:
#
#   fleet render -f examples/kustomize/site.yaml
#   fleet dev -f examples/kustomize/site.yaml
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: kustomize-site
spec:
  image: registry.example.com/site-kustomization:1  # For Pods: Fleet's image, with the folder copied in.
  command: [fleet, synth, kustomize, examples/kustomize/site]
  refs:
    - key: settings
      resource: {version: v1, kind: ConfigMap}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: blog-settings
data:
  greeting: welcome
---
apiVersion: eno.azure.io/v1
kind: Composition
metadata:
  name: blog
spec:
  synthesizer:
    name: kustomize-site
  bindings:
    - key: settings
      resource: {name: blog-settings}
