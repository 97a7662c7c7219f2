{{- if .Values.flowSchema.enabled }}
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {{- include "fleet.metadata" (list . (print (include "fleet.globalName" .) "-leases")) | nindent 2 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  # After Kubernetes' own elections, and before every schema that takes service accounts at large.
  matchingPrecedence: 300
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        {{- range include "fleet.subjects" . | fromYamlArray }}
        - kind: {{ .kind }}
          {{ untitle .kind }}: {{ pick . "name" "namespace" | toJson }}
        {{- end }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: ["*"]
          namespaces: [{{ quote .Release.Namespace }}]
{{- end }}
