# In this folder:  fleet dev --allow-python team -f team.yaml
# Then:            kubectl get rolebinding developers -o wide
apiVersion: eno.azure.io/v1
kind: Synthesizer
metadata:
  name: team
spec:
  image: python://team:synthesize
---
apiVersion: eno.azure.io/v1
kind: Composition
metadata:
  name: developers
  namespace: default
spec:
  synthesizer:
    name: team
  synthesisEnv:
    - name: GROUP
      value: web-developers
