{{- if .Values.rbac.create }}
{{- $flags := .Values.flags | default dict }}
{{ include "fleet.role" (list . "leases" .Release.Namespace) }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, patch, delete]

{{ include "fleet.role" (list . "engine") }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # To prove that a kind is gone, and not only an aggregated API that is down.
  - apiGroups: [apiregistration.k8s.io]
    resources: [apiservices]
    verbs: [list]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

{{- with get $flags "yield-to" }}
{{- $lease := toString . | splitList "/" }}
{{- if ne (len $lease) 2 }}{{ fail "flags.yield-to must name a Lease as NAMESPACE/NAME" }}{{ end }}
{{ include "fleet.role" (list $ "yield" (first $lease)) }}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
{{- end }}

{{- with include "fleet.applyRules" . | fromYamlArray }}
{{ include "fleet.role" (list $ "apply") }}
  {{- toYaml . | nindent 2 }}
{{- end }}

{{- if .Values.compositions.enabled }}
{{ include "fleet.role" (list . "compositions") }}
  - apiGroups: [eno.azure.io]
    resources: [synthesizers]
    # Each Package and each CompositionSet keeps one.
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [fleet.reconciler]
    resources: [packages]
    verbs: [get, list, watch]
  - apiGroups: [fleet.reconciler]
    resources: [compositionsets, targetclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [fleet.reconciler]
    resources: [packages/status, compositionsets/status, targetclusters/status]
    verbs: [update]
  - apiGroups: [eno.azure.io]
    resources: [symphonies]
    verbs: [get, list, watch, patch]
  - apiGroups: [eno.azure.io]
    resources: [compositions, resourceslices]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [eno.azure.io]
    resources: [compositions/status, resourceslices/status, symphonies/status]
    verbs: [update]
  # Some clusters ask for this before an owner reference may block the owner's deletion.
  - apiGroups: [eno.azure.io]
    resources: [compositions/finalizers, symphonies/finalizers]
    verbs: [update]
  # A pending claim is healthy if its class binds at first use.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  {{- with .Values.compositions.impersonate }}
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [{{ quote . }}]
    verbs: [impersonate]
  {{- end }}

{{ include "fleet.role" (list . "rollouts" .Release.Namespace) }}
  # The records of rollouts in waves.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  # The key that seals Secrets in slices. The requests of `fleet diff`, and their answers.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, delete]
{{- end }}

{{- with include "fleet.synthesisNamespace" . }}
{{ include "fleet.role" (list $ "synthesis" .) }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
{{- end }}

{{- if .Values.flux.enabled }}
{{ include "fleet.role" (list . "flux") }}
  - apiGroups: [helm.toolkit.fluxcd.io]
    resources: [helmreleases]
    verbs: [list, watch, patch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [patch]

{{ include "fleet.role" (list . "flux-shards" .Values.flux.namespace) }}
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch]
{{- end }}

{{- if .Values.rivven.enabled }}
{{ include "fleet.role" (list . "rivven") }}
  - apiGroups: [rivven.hupe1980.github.io]
    resources: [rivvenclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [rivven.hupe1980.github.io]
    resources: [rivvenclusters/status]
    verbs: [patch]
  - apiGroups: [rivven.hupe1980.github.io]
    resources: [rivvenclusters/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [configmaps, secrets, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, delete]
  # For the brokers' addresses.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
{{- end }}
{{- end }}
