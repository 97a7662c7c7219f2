{{- with include "fleet.rayName" . }}
{{- $spec := include "fleet.raySpec" $ | fromYaml }}
{{- /* The autoscaler writes to the worker group. An upgrade that keeps the cluster must not undo that. */}}
{{- if $.Capabilities.APIVersions.Has "ray.io/v1" }}
{{- with lookup "ray.io/v1" "RayCluster" $.Release.Namespace . }}
{{- $_ := set $spec "workerGroupSpecs" .spec.workerGroupSpecs }}
{{- end }}
{{- end }}
apiVersion: ray.io/v1
kind: RayCluster
metadata: {{- include "fleet.metadata" (list $ . $.Release.Namespace) | nindent 2 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
