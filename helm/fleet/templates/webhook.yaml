{{- with $name := include "fleet.webhookName" . }}
{{- $host := printf "%s.%s.svc" $name $.Release.Namespace }}
{{- $metadata := include "fleet.ownMetadata" (list $ "-webhook") | nindent 2 }}
{{- $authority := "" }}
{{- if $.Values.flux.webhook.certManager }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- $metadata }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- $metadata }}
spec:
  secretName: {{ $name }}
  commonName: {{ $name }}
  dnsNames: [{{ $host }}]
  issuerRef:
    name: {{ $name }}
{{- else }}
{{- $data := (lookup "v1" "Secret" $.Release.Namespace $name).data }}
{{- if not (and $data (get $data "ca.crt")) }}
{{- $ca := genCAWithKey $name 3650 (genPrivateKey "ecdsa") }}
{{- $pair := genSignedCertWithKey $name nil (list $host) 3650 $ca (genPrivateKey "ecdsa") }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
metadata: {{- $metadata }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata }}
spec:
  selector: {{- include "fleet.selector" (list $ "driver") | nindent 4 }}
  ports:
    - {name: webhook, port: 9443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "fleet.metadata" (list $ (include "fleet.globalName" $)) | nindent 2 }}
  {{- if not $authority }}
  annotations:
    cert-manager.io/inject-ca-from: {{ $.Release.Namespace }}/{{ $name }}
  {{- end }}
webhooks:
  - name: helmrelease-shard.fleet.reconciler
    clientConfig:
      {{- with $authority }}
      caBundle: {{ . }}
      {{- end }}
      service:
        name: {{ $name }}
        namespace: {{ quote $.Release.Namespace }}
        port: 9443
        path: /mutate-helmrelease-shard
    rules:
      - apiGroups: [helm.toolkit.fluxcd.io]
        apiVersions: [v2]
        resources: [helmreleases]
        operations: [CREATE]
    # One without the label belongs to Flux's own helm-controller.
    objectSelector:
      matchExpressions:
        - {key: sharding.fluxcd.io/key, operator: Exists}
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
{{- end }}
