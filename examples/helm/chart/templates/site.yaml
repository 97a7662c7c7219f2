apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-site
data:
  greeting: {{ .Values.greeting | quote }}
  theme: {{ .Values.theme | quote }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-database
stringData:
  url: {{ printf "postgres://shop:%s@db/shop" (b64dec .Values.login.data.password) | quote }}
