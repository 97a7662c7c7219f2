{{- /* A namespace holds one fleet, so that label tells fleets apart. */}}
{{- $scope := printf "namespace='%s'" .Release.Namespace }}
{{- $metadata := include "fleet.ownMetadata" (list . "") | fromYaml }}
{{- $_ := merge $metadata.labels (.Values.monitoring.labels | default dict) }}

{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- toYaml $metadata | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: fleet
      app.kubernetes.io/instance: {{ quote .Release.Name }}
      app.kubernetes.io/component: driver
  endpoints:
    - port: http
      path: /metrics
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- toYaml $metadata | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "SCOPE" $scope | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
{{- $source := dict "type" "prometheus" "uid" "${datasource}" }}
{{- $panels := list }}
{{- range $n, $panel := .Files.Get "files/panels.yaml" | replace "SCOPE" $scope | fromYamlArray }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (print "Q" (len $targets)) "expr" $query "legendFormat" $legend) }}
{{- end }}
{{- $panels = append $panels (dict
  "id" (add1 $n) "type" "timeseries" "title" $panel.title "datasource" $source "targets" $targets
  "gridPos" (dict "w" 8 "h" 8 "x" (mod $n 3 | mul 8) "y" (div $n 3 | mul 8))
  "fieldConfig" (dict "defaults" (dict "unit" ($panel.unit | default "short") "min" 0) "overrides" list)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "fleet.ownMetadata" (list . "-dashboard") | nindent 2 }}
    grafana_dashboard: "1"
data:
  {{ include "fleet.globalName" . }}.json: {{ dict
    "title" (print "Fleet in " .Release.Namespace) "uid" (print "fleet-" (sha256sum .Release.Namespace | trunc 12))
    "schemaVersion" 39 "refresh" "30s" "time" (dict "from" "now-3h" "to" "now") "panels" $panels
    "templating" (dict "list" (list (dict "name" "datasource" "type" "datasource" "query" "prometheus")))
    | toJson | toJson }}
{{- end }}
