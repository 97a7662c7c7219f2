{{- define "fleet.subjects" -}}
- kind: ServiceAccount
  name: {{ include "fleet.name" . }}
  namespace: {{ quote .Release.Namespace }}
{{- with .Values.rbac.extraSubjects }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{/*
Binds a role to Fleet, and begins that role: its rules follow. Takes the root context, a suffix for the name,
and a namespace unless it is a ClusterRole.
*/}}
{{- define "fleet.role" -}}
{{- $root := first . -}}
{{- $name := printf "%s:%s" (include "fleet.globalName" $root) (index . 1) -}}
{{- $kind := eq (len .) 2 | ternary "ClusterRole" "Role" -}}
{{- $metadata := include "fleet.metadata" (concat (list $root $name) (slice . 2)) | nindent 2 -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote $name }}
subjects: {{- include "fleet.subjects" $root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- $metadata }}
rules:
{{- end }}

{{/* What Fleet gets of rbac.apply. When it acts as its tenants, it only has to notice changes. */}}
{{- define "fleet.applyRules" -}}
{{- $rules := list -}}
{{- range .Values.rbac.apply -}}
{{- if or $.Values.customControllers (and $.Values.compositions.enabled (not $.Values.compositions.impersonate)) -}}
{{- $rules = append $rules . -}}
{{- else if $.Values.compositions.enabled -}}
{{- $rule := . -}}
{{- $verbs := list -}}
{{- range list "get" "list" "watch" -}}
{{- if or (has . $rule.verbs) (has "*" $rule.verbs) }}{{ $verbs = append $verbs . }}{{ end -}}
{{- end -}}
{{- if $verbs }}{{ $rules = append $rules (set (deepCopy .) "verbs" $verbs) }}{{ end -}}
{{- end -}}
{{- end -}}
{{ toYaml $rules }}
{{- end }}
