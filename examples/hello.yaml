# A first composition:  fleet dev -f examples/hello.yaml
# Then:                 kubectl get configmap hello -o yaml
#
# A synthesizer is any program that prints a ResourceList. `fleet dev` runs its command on this machine.
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: hello
spec:
  image: busybox:1.37
  command:
    - sh
    - -c
    - |
      cat <<EOF
      apiVersion: config.kubernetes.io/v1
      kind: ResourceList
      items:
        - apiVersion: v1
          kind: ConfigMap
          metadata:
            name: "$COMPOSITION_NAME"
          data:
            greeting: Hello from $COMPOSITION_NAMESPACE
      EOF
---
apiVersion: eno.azure.io/v1
kind: Composition
metadata:
  name: hello
  namespace: default
spec:
  synthesizer:
    name: hello
