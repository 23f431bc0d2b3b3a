{{- $ipv4 := list "169.254.0.0/16" }}
{{- $ipv6 := list "fe80::/10" }}
{{- range .Values.clusterRanges }}
{{- if not (contains "/" .) }}{{ fail (printf "clusterRanges: give %s a prefix length, such as /32" .) }}{{ end }}
{{- if contains ":" . }}{{ $ipv6 = append $ipv6 . }}{{ else }}{{ $ipv4 = append $ipv4 . }}{{ end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
spec:
  podSelector: &servers
    matchLabels: {{- include "cordon.labels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- with .Values.clients }}
    - from: {{ toJson . }}
      ports: [{ port: https }]
    {{- end }}
    - from: [{ podSelector: *servers }]
      ports: [{ port: nodes }]
  egress:
    - to: [{ podSelector: *servers }]
      ports: [{ port: nodes }]
    # The server looks up the names that a key allows. A sandbox cannot ask a resolver itself.
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - ipBlock: { cidr: 0.0.0.0/0, except: {{ toJson $ipv4 }} }
        - ipBlock: { cidr: "::/0", except: {{ toJson $ipv6 }} }
