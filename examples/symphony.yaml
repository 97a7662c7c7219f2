# A symphony keeps one composition for each variation:  fleet dev -f examples/symphony.yaml
# Then:                                                 kubectl get compositions,configmaps -n shop
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: database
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
            name: database
          data:
            region: "$REGION"
      EOF
---
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: storefront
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
            name: storefront
          data:
            region: "$REGION"
      EOF
---
apiVersion: eno.azure.io/v1
kind: Symphony
metadata:
  name: shop
  namespace: shop
spec:
  synthesisEnv:
    - name: REGION
      value: north
  variations:
    - synthesizer:
        name: database
    - synthesizer:
        name: storefront
      # A variation's settings win over the symphony's.
      synthesisEnv:
        - name: REGION
          value: south
