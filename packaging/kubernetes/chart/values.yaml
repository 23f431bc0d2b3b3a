# These five have no default. docs/kubernetes.md explains each.
image: ""
keysSecret: "" # Has the files that `cordon key create` wrote.
tlsSecret: "" # For `domain` and *.`domain`.
sharedClaim: "" # A ReadWriteMany volume.
clusterRanges: [] # Of pods, Services, nodes and the API server. No sandbox reaches them.

domain: "" # The Service's own name, if empty.
credentialsSecret: "" # Its entries are the variables that keys read their secrets from.
tokenSecret: "" # Has `secret`, of 64 characters. If empty, the chart makes one.

# One server for each node.
nodes: 2
nodeSelector: {}
tolerations: []
imagePullSecrets: []

# Of each node.
sandboxes:
  count: 32
  memory: 8Gi
  cpu: "2"
statePath: /var/lib/cordon-kubernetes
drainSeconds: 600

service:
  type: ClusterIP
  port: 443
  annotations: {}

# Who may call the Service, as the `from` of a NetworkPolicy.
clients:
  - podSelector: {}
