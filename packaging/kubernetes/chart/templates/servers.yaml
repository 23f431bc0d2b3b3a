{{- $image := required "set image to where you pushed the result of `tools/package-image`" .Values.image }}
{{- $port := int .Values.service.port }}
# No DaemonSet, as `kubectl drain` neither ends such a pod nor waits for it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "cordon.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.nodes }}
  strategy:
    rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
  selector:
    matchLabels: {{- include "cordon.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "cordon.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "cordon.labels" . | nindent 18 }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      terminationGracePeriodSeconds: {{ int .Values.drainSeconds }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true # The daemons know a caller by its process.
      securityContext:
        fsGroup: 990
        fsGroupChangePolicy: OnRootMismatch
        sysctls: [{ name: net.ipv4.ip_unprivileged_port_start, value: "0" }]

      # A sidecar, so that it starts before the server and ends after it.
      initContainers:
        - name: daemons
          image: {{ $image | quote }}
          command: [/usr/lib/cordon/kubernetes/daemons]
          restartPolicy: Always
          # Each sandbox's disk is a loop device, and no lesser setting gives a container those.
          securityContext: { privileged: true, runAsUser: 0, runAsGroup: 0 }
          resources:
            requests:
              cpu: {{ toString .Values.sandboxes.cpu | quote }}
              memory: {{ toString .Values.sandboxes.memory | quote }}
          startupProbe:
            exec: { command: [test, -S, /run/cordon/launcher.sock] }
            periodSeconds: 1
            failureThreshold: 120
          volumeMounts:
            - { name: cgroups, mountPath: /sys/fs/cgroup }
            - { name: loop-queues, mountPath: /sys/devices/virtual/block } # The pod's own /sys is read-only.
            - { name: config, mountPath: /etc/cordon, readOnly: true }
            - { name: sockets, mountPath: /run/cordon }
            - { name: runs, mountPath: /var/lib/cordon }
            - { name: server, mountPath: /var/lib/cordon-server }

      containers:
        - name: server
          image: {{ $image | quote }}
          command: [/usr/lib/cordon/kubernetes/server]
          args:
            - --listen=0.0.0.0:{{ $port }}
            - --domain={{ .Values.domain | default (printf "%s.%s.svc" .Release.Name .Release.Namespace) }}
            - --tls-cert=/etc/cordon-tls/tls.crt
            - --tls-key=/etc/cordon-tls/tls.key
            - --cluster=/var/lib/cordon-shared
            - --node-listen=$(POD_IP):4981
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
          {{- with .Values.credentialsSecret }}
          envFrom: [{ secretRef: { name: {{ quote . }} } }]
          {{- end }}
          ports:
            - { name: https, containerPort: {{ $port }} }
            - { name: nodes, containerPort: 4981 }
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /health }
            periodSeconds: 2
            timeoutSeconds: 10
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 990
            runAsGroup: 990
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/cordon, readOnly: true }
            - { name: sockets, mountPath: /run/cordon }
            - { name: runs, mountPath: /var/lib/cordon }
            - { name: server, mountPath: /var/lib/cordon-server }
            - { name: keys, mountPath: /var/lib/cordon-server/keys, readOnly: true }
            - { name: token, mountPath: /var/lib/cordon-server/secret, subPath: secret, readOnly: true }
            - { name: tls, mountPath: /etc/cordon-tls, readOnly: true }
            - { name: shared, mountPath: /var/lib/cordon-shared }
            - { name: scratch, mountPath: /tmp }

      {{- $state := printf "%s/%s/%s" .Values.statePath .Release.Namespace .Release.Name }}
      volumes:
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: loop-queues, hostPath: { path: /sys/devices/virtual/block, type: Directory } }
        - { name: runs, hostPath: { path: "{{ $state }}/runs", type: DirectoryOrCreate } }
        - { name: server, hostPath: { path: "{{ $state }}/server", type: DirectoryOrCreate } }
        - { name: sockets, emptyDir: { medium: Memory } }
        - { name: scratch, emptyDir: {} }
        - { name: config, configMap: { name: {{ .Release.Name }} } }
        - name: keys
          secret:
            secretName: {{ required "set keysSecret to a Secret with the files that `cordon key create` wrote" .Values.keysSecret | quote }}
            defaultMode: 0440
        - name: token
          secret:
            secretName: {{ .Values.tokenSecret | default (printf "%s-token" .Release.Name) | quote }}
            defaultMode: 0440
        - name: tls
          secret:
            secretName: {{ required "set tlsSecret to a Secret with the Service's certificate" .Values.tlsSecret | quote }}
            defaultMode: 0440
        - name: shared
          persistentVolumeClaim:
            claimName: {{ required "set sharedClaim to the claim of a ReadWriteMany volume" .Values.sharedClaim | quote }}
