{{- if not .Values.tokenSecret }}
{{- $name := printf "%s-token" .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
  annotations:
    # The tokens of the sandboxes in the shared storage follow from it.
    helm.sh/resource-policy: keep
data:
  secret: {{ dig "data" "secret" (randAlphaNum 64 | b64enc) (lookup "v1" "Secret" .Release.Namespace $name) }}
{{- end }}
