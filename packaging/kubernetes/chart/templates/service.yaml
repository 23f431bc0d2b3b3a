apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "cordon.labels" . | nindent 4 }}
  ports:
    - { name: https, port: {{ int .Values.service.port }}, targetPort: https }
