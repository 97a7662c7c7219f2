{{/* What the drivers' Pods and Ray's have in common. */}}

{{/* Takes the root context, and the component. */}}
{{- define "fleet.podMetadata" -}}
{{- $root := first . -}}
labels: {{- merge (include "fleet.selector" . | fromYaml) ($root.Values.podLabels | default dict) | toYaml | nindent 2 }}
{{- with $root.Values.podAnnotations }}
annotations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the root context, and the component. It ends inside `volumes`, for the caller to add to. */}}
{{- define "fleet.podSpec" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
# The image has no init. This makes the Pod's own process reap what a killed shard or synthesizer leaves.
shareProcessNamespace: true
securityContext: {{- toYaml $values.podSecurityContext | nindent 2 }}
{{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
{{- with get $values $field }}
{{ $field }}: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- include "fleet.pullSecrets" (first .) }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "fleet.selector" . | nindent 8 }}
volumes:
  - name: tmp
    emptyDir: {}
  {{- with $values.volumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "fleet.pullSecrets" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* It ends inside `volumeMounts`, for the caller to add to. */}}
{{- define "fleet.container" -}}
image: {{ include "fleet.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  - name: tmp
    mountPath: /tmp
  {{- with .Values.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
