{{/* Short enough for a Service's name, whatever this chart and KubeRay add to it. */}}
{{- define "fleet.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- hasPrefix "fleet" $name | ternary $name (print "fleet-" $name) | trunc 31 | trimAll "-" -}}
{{- end }}

{{/* For objects outside the release's namespace, where another fleet's could have the same name. */}}
{{- define "fleet.globalName" -}}
{{ include "fleet.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "fleet.labels" -}}
app.kubernetes.io/name: fleet
app.kubernetes.io/instance: {{ quote .Release.Name }}
app.kubernetes.io/version: {{ quote .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The body of `metadata`. Takes the root context, a name, and a namespace if there is one. */}}
{{- define "fleet.metadata" -}}
name: {{ index . 1 | quote }}
{{- range slice . 2 }}
namespace: {{ quote . }}
{{- end }}
labels: {{- include "fleet.labels" (first .) | nindent 2 }}
{{- end }}

{{/* The same in the release's namespace. Takes the root context, and a suffix for the name. */}}
{{- define "fleet.ownMetadata" -}}
{{- $root := first . -}}
{{ include "fleet.metadata" (list $root (print (include "fleet.name" $root) (last .)) $root.Release.Namespace) }}
{{- end }}

{{/* Takes the root context, and `driver` or `ray`. KubeRay sets app.kubernetes.io/name as it likes. */}}
{{- define "fleet.selector" -}}
app.kubernetes.io/part-of: fleet
app.kubernetes.io/instance: {{ quote (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fleet.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end -}}
{{- end }}

{{/* Empty if there are no synthesis Pods. */}}
{{- define "fleet.synthesisNamespace" -}}
{{- with .Values.compositions -}}
{{ if and .enabled (eq .runner "pod") }}{{ .synthesisNamespace | default $.Release.Namespace }}{{ end }}
{{- end -}}
{{- end }}

{{/* Empty if there is no webhook. */}}
{{- define "fleet.webhookName" -}}
{{ if and .Values.flux.enabled .Values.flux.webhook.enabled }}{{ include "fleet.name" . }}-webhook{{ end }}
{{- end }}
