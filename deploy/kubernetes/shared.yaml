# One coordinator for many jobs, at shardkeep:7420. It needs the Secret shardkeep-tokens and the
# ReadWriteMany claim named checkpoints: see docs/how-to/deploy.md.

# The Service is not headless, so that the ranks keep the same address when the pod is replaced.
apiVersion: v1
kind: Service
metadata:
  name: shardkeep
  labels:
    app.kubernetes.io/name: shardkeep
spec:
  selector:
    app.kubernetes.io/name: shardkeep
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: http, port: 7421, targetPort: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: shardkeep
spec:
  serviceName: shardkeep
  # Never run more than one replica: all ranks of a job must reach the same coordinator. The ranks
  # wait for it during a restart.
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: shardkeep
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shardkeep
    spec:
      terminationGracePeriodSeconds: 40
      automountServiceAccountToken: false
      # Run as the same user as the ranks, which write into folders that the coordinator makes.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: shardkeepd
          image: shardkeep:0.1.0
          args:
            - --listen=0.0.0.0:7420
            - --http=0.0.0.0:7421
            - --catalog=/var/lib/shardkeep/catalog
            - --root=/ckpt
            - --token-file=/etc/shardkeep/token
            - --read-token-file=/etc/shardkeep/read-token
            - --drain-seconds=20
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: http, containerPort: 7421}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Mount the checkpoints at the same path as the ranks do.
            - {name: checkpoints, mountPath: /ckpt}
            - {name: catalog, mountPath: /var/lib/shardkeep}
            - {name: tokens, mountPath: /etc/shardkeep, readOnly: true}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: checkpoints}
        - name: tokens
          secret: {secretName: shardkeep-tokens}
  # RocksDB needs a block device here, not a network file system.
  volumeClaimTemplates:
    - metadata:
        name: catalog
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
