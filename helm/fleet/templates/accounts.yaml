apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "fleet.ownMetadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- with include "fleet.synthesisNamespace" . }}
---
# It has no rights, and only brings synthesis Pods their pull secrets.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "fleet.metadata" (list $ (print (include "fleet.globalName" $) "-synthesis") .) | nindent 2 }}
automountServiceAccountToken: false
{{- include "fleet.pullSecrets" $ }}
{{- end }}
