# As a Component, it sees each input as an object named input-KEY.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - page.yaml
labels:
  - pairs: {app: blog}
replacements:
  - source: {kind: ConfigMap, name: input-settings, fieldPath: data.greeting}
    targets:
      - select: {kind: ConfigMap, name: blog-page}
        fieldPaths: [data.greeting]
