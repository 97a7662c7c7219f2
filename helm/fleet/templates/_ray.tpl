{{/*
Empty unless the chart makes the RayCluster. The name changes with the spec, so an upgrade replaces the cluster,
and a driver never meets nodes of another image.
*/}}
{{- define "fleet.rayName" -}}
{{- if and .Values.ray.enabled (not .Values.ray.address) -}}
{{ include "fleet.name" . }}-{{ include "fleet.raySpec" . | sha256sum | trunc 8 }}
{{- end -}}
{{- end }}

{{- define "fleet.rayAddress" -}}
{{ .Values.ray.address | default (printf "%s-head-svc.%s.svc:6379" (include "fleet.rayName" .) .Release.Namespace) }}
{{- end }}

{{/* KubeRay names the Secret that it makes after the cluster. */}}
{{- define "fleet.rayTokenSecret" -}}
{{ .Values.ray.tokenSecret | default (include "fleet.rayName" .) | required "ray.address needs ray.tokenSecret, the Secret that holds that cluster's auth_token" }}
{{- end }}

{{- define "fleet.raySpec" -}}
{{- $workers := .Values.ray.workers -}}
{{- if gt (int $workers.min) (int $workers.max) }}{{ fail "ray.workers.min is more than ray.workers.max" }}{{ end -}}
rayVersion: {{ quote .Values.ray.version }}
authOptions:
  mode: token
  {{- with .Values.ray.tokenSecret }}
  secretName: {{ quote . }}
  {{- end }}
enableInTreeAutoscaling: true
autoscalerOptions:
  # This version leaves alone the nodes that it did not start, such as the drivers'.
  version: v2
  imagePullPolicy: {{ .Values.image.pullPolicy }}
  securityContext: {{- toYaml .Values.securityContext | nindent 4 }}
  volumeMounts:
    - name: tmp
      mountPath: /tmp
headGroupSpec:
  rayStartParams:
    # No shard runs here, so the head gets by with the account that KubeRay makes for its autoscaler.
    num-cpus: "0"
    include-dashboard: "false"
    node-manager-port: "6380"
    object-store-memory: "80000000"
  template:
    metadata: {{- include "fleet.podMetadata" (list . "ray") | nindent 6 }}
    spec:
      {{- include "fleet.podSpec" (list . "ray") | nindent 6 }}
      containers:
        - name: head
          ports:
            - {name: gcs-server, containerPort: 6379}
          {{- include "fleet.rayContainer" (list . .Values.ray.head) | nindent 10 }}
workerGroupSpecs:
  - groupName: shards
    replicas: {{ int $workers.min }}
    minReplicas: {{ int $workers.min }}
    maxReplicas: {{ int $workers.max }}
    rayStartParams:
      node-manager-port: "6380"
      object-store-memory: "80000000"
    template:
      metadata: {{- include "fleet.podMetadata" (list . "ray") | nindent 8 }}
      spec:
        serviceAccountName: {{ include "fleet.name" . }}
        {{- include "fleet.podSpec" (list . "ray") | nindent 8 }}
        containers:
          - name: worker
            {{- include "fleet.rayContainer" (list . $workers) | nindent 12 }}
{{- end }}

{{/*
Takes the root context, and the group's values. KubeRay's own probes would ask Ray's dashboard, which the image
leaves out, and its job server with it.
*/}}
{{- define "fleet.rayContainer" -}}
{{ include "fleet.container" (first .) }}
resources: {{- toYaml (last .).resources | nindent 2 }}
{{- with (first .).Values.env }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
startupProbe:
  tcpSocket: {port: 6380}
  periodSeconds: 2
  failureThreshold: 150
readinessProbe:
  tcpSocket: {port: 6380}
livenessProbe:
  tcpSocket: {port: 6380}
  failureThreshold: 6
{{- end }}
