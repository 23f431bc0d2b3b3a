{{- if not .Values.clusterRanges }}
{{- fail "set clusterRanges to the ranges of the cluster's pods, Services, nodes and API server" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
data:
  config.toml: |
    deny = {{ toJson .Values.clusterRanges }}

    [ceilings]
    runs = {{ int .Values.sandboxes.count }}
    memory = {{ toString .Values.sandboxes.memory | quote }}
