{{/* The flags that follow from the chart's own values, as a YAML map. */}}
{{- define "fleet.ownFlags" -}}
{{- $controllers := list -}}
{{- range $name := list "compositions" "flux" "rivven" -}}
{{- if (get $.Values $name).enabled }}{{ $controllers = append $controllers $name }}{{ end -}}
{{- end -}}
{{- $controllers = concat $controllers (.Values.customControllers | default list) -}}
controllers: {{ join "," $controllers | required "enable compositions, flux or rivven, or name customControllers" | quote }}
namespace: {{ quote .Release.Namespace }}
listen: "[$(POD_IP)]:8080"
runtime: {{ .Values.ray.enabled | ternary "ray" "process" }}
{{- if .Values.ray.enabled }}
ray-address: {{ include "fleet.rayAddress" . | quote }}
{{- end }}
{{- if .Values.compositions.enabled }}
runner: {{ .Values.compositions.runner }}
{{- /* Never sent. It is listed so that `flags` cannot set it. */}}
deletion-brake: false
no-deletion-brake: {{ eq (toString .Values.compositions.deletionBrake) "false" }}
impersonate: {{ .Values.compositions.impersonate | default nil | toJson }}
{{- end }}
{{- with include "fleet.synthesisNamespace" . }}
synthesis-namespace: {{ quote . }}
synthesis-image: {{ include "fleet.image" $ | quote }}
synthesis-pull-policy: {{ $.Values.image.pullPolicy }}
synthesis-service-account: {{ include "fleet.globalName" $ }}-synthesis
synthesis-address: auto
synthesis-ports: {{ with include "fleet.shardPorts" $ | fromYaml }}{{ .port }}-{{ .endPort }}{{ end }}
{{- end }}
{{- if .Values.flux.enabled }}
flux-namespace: {{ quote .Values.flux.namespace }}
{{- end }}
{{- if include "fleet.webhookName" . }}
webhook-listen: "[$(POD_IP)]:9443"
webhook-cert-dir: /run/webhook
{{- end }}
{{- end }}

{{/* Where shards listen for their synthesis Pods: a port for each that one Pod could hold. */}}
{{- define "fleet.shardPorts" -}}
{port: 20000, endPort: 21023}
{{- end }}

{{/* The same for a NetworkPolicy. Cilium before 1.16 ignores endPort, so the first 64 are also named one by one. */}}
{{- define "fleet.shardPolicyPorts" -}}
{{- $all := include "fleet.shardPorts" . | fromYaml -}}
[{{ include "fleet.shardPorts" . }}{{ range untilStep 1 64 1 }}, {port: {{ add $all.port . }}}{{ end }}]
{{- end }}

{{- define "fleet.arguments" -}}
{{- $own := include "fleet.ownFlags" . | fromYaml -}}
- run
{{- range $name, $value := $own }}
{{- if kindIs "string" $value }}
- {{ printf "--%s=%s" $name $value | quote }}
{{- else if $value }}
- --{{ $name }}
{{- end }}
{{- end }}
{{- range $name, $value := .Values.flags }}
{{- if eq $name "notify" }}
{{- fail "flags.notify: the URL is a secret; put it into a Secret, and name that in notify.secret" }}
{{- else if hasKey $own $name }}
{{- fail (printf "flags.%s: the chart sets this flag itself, from the values that values.yaml describes" $name) }}
{{- else if kindIs "bool" $value }}
{{- if $value }}
- --{{ $name }}
{{- end }}
{{- else if not (kindIs "invalid" $value) }}
{{- /* As JSON, a million is not 1e+06. A single $ could be taken for a variable by the kubelet. */}}
{{- $text := kindIs "slice" $value | ternary (join "," $value) (kindIs "string" $value | ternary $value (toJson $value)) }}
- {{ printf "--%s=%s" $name $text | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- end }}
