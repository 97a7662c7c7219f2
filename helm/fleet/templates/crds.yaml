{{- /* Templates, because Helm never upgrades what lies in crds/, and installs it whichever controllers run. */}}
{{- range $controller := list "compositions" "rivven" }}
{{- if and $.Values.crds.install (get $.Values $controller).enabled }}
{{- range regexSplit "(?m)^---" ($.Files.Get (printf "files/crds/%s.yaml" $controller)) -1 | rest }}
{{- $crd := fromYaml . }}
{{- $live := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $marks := dig "metadata" "annotations" dict $live }}
{{- $owner := list (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
{{- if or (not $live) (deepEqual $owner (list $.Release.Namespace $.Release.Name)) }}
{{- $_ := merge $crd.metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
