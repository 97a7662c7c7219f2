{{- $webhook := include "fleet.webhookName" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "fleet.ownMetadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels: {{- include "fleet.selector" (list . "driver") | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # A driver that lacks a right or a CRD exits within this time, and so never replaces one that works.
  minReadySeconds: 10
  template:
    metadata: {{- include "fleet.podMetadata" (list . "driver") | nindent 6 }}
    spec:
      serviceAccountName: {{ include "fleet.name" . }}
      {{- include "fleet.podSpec" (list . "driver") | nindent 6 }}
        {{- if .Values.ray.enabled }}
        - name: shm
          emptyDir: {medium: Memory}
        {{- end }}
        {{- with $webhook }}
        - name: webhook
          secret:
            secretName: {{ . }}
        {{- end }}
      {{- if .Values.ray.enabled }}
      initContainers:
        # A driver exits if there is no head, and would then be in back-off when the head comes up.
        - name: wait-for-ray
          {{- include "fleet.container" . | nindent 10 }}
          command:
            - python3
            - -c
            - |
              import socket, sys, time
              host, _, port = sys.argv[1].rpartition(":")
              while True:
                  try:
                      socket.create_connection((host.strip("[]"), int(port)), 5)
                      break
                  except OSError as error:
                      print(f"Waiting for Ray at {sys.argv[1]}: {error}", flush=True)
                      time.sleep(2)
            - {{ include "fleet.rayAddress" . | quote }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
      {{- end }}
      containers:
        - name: fleet
          {{- include "fleet.container" . | nindent 10 }}
            {{- if .Values.ray.enabled }}
            - name: shm
              mountPath: /dev/shm
            {{- end }}
            {{- if $webhook }}
            - name: webhook
              mountPath: /run/webhook
              readOnly: true
            {{- end }}
          args: {{- include "fleet.arguments" . | nindent 12 }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            {{- if .Values.ray.enabled }}
            - name: RAY_AUTH_MODE
              value: token
            - name: RAY_AUTH_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ include "fleet.rayTokenSecret" . | quote }}
                  key: auth_token
            {{- end }}
            {{- with .Values.notify }}
            {{- if .secret }}
            {{- if not $.Values.compositions.enabled }}{{ fail "notify.secret needs compositions.enabled" }}{{ end }}
            - name: FLEET_NOTIFY
              valueFrom:
                secretKeyRef:
                  name: {{ quote .secret }}
                  key: {{ .key | default "url" | quote }}
            {{- end }}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - {name: http, containerPort: 8080}
            {{- if $webhook }}
            - {name: webhook, containerPort: 9443}
            {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          # Never /readyz: only the leader passes that, so a rolling update would wait for ever.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  {{- include "fleet.ownMetadata" (list . "") | nindent 2 }}
    app.kubernetes.io/component: driver
spec:
  selector: {{- include "fleet.selector" (list . "driver") | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fleet.ownMetadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fleet.selector" (list . "driver") | nindent 6 }}
{{- end }}
