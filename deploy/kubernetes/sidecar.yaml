# A training job with its own coordinator, which runs beside rank 0. It needs Kubernetes 1.29 or
# later, the Secret shardkeep-tokens and the ReadWriteMany claim named checkpoints: see
# docs/how-to/deploy.md.

# This Service gives each pod the name train-INDEX.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  # Ranks must find pod 0 before it is ready, and while it drains.
  publishNotReadyAddresses: true
  selector:
    batch.kubernetes.io/job-name: train
---
# This Service exposes the metrics and the status page. Only pod 0 serves them.
apiVersion: v1
kind: Service
metadata:
  name: train-shardkeep
  labels:
    app.kubernetes.io/name: shardkeep
spec:
  selector:
    batch.kubernetes.io/job-name: train
    batch.kubernetes.io/job-completion-index: "0"
  ports:
    - {name: http, port: 7421, targetPort: http}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # One lost rank restarts all 4 pods, and each restart counts towards this limit.
  backoffLimit: 24
  # A new pod 0 waits until the old one is gone, so that the job never has two coordinators.
  podReplacementPolicy: Failed
  template:
    spec:
      subdomain: train
      restartPolicy: OnFailure
      # A native sidecar gets SIGTERM only after the trainer has exited, so this period has to cover
      # the trainer's last save and then the coordinator's drain.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      # Both containers run as the same user, because the ranks write into folders that the
      # coordinator makes.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: shardkeepd
          image: shardkeep:0.1.0
          restartPolicy: Always
          # All pods share this template. In every pod but pod 0, the sidecar idles and passes its
          # probes.
          command:
            - sh
            - -c
            - |
              if [ "$JOB_COMPLETION_INDEX" = 0 ]; then exec shardkeepd "$@"; fi
              trap 'kill $!; exit 0' TERM
              sleep infinity &
              wait
            - sh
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
          # The trainer starts once this probe has passed.
          startupProbe:
            exec: &ready
              command:
                - sh
                - -c
                - test "$JOB_COMPLETION_INDEX" != 0 || curl -fsS --noproxy '*' 127.0.0.1:7421/readyz
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          readinessProbe:
            exec: *ready
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command:
                - sh
                - -c
                - test "$JOB_COMPLETION_INDEX" != 0 || curl -fsS --noproxy '*' 127.0.0.1:7421/healthz
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /ckpt}
            - {name: catalog, mountPath: /var/lib/shardkeep}
            - {name: tokens, mountPath: /etc/shardkeep, readOnly: true}
      containers:
        - name: trainer
          image: your-trainer:1
          command:
            - torchrun
            - --nnodes=4
            - --nproc-per-node=8
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=train-0.train
            - train.py
            - /ckpt/train
          env:
            - {name: SHARDKEEP_ADDRESS, value: "train-0.train:7420"}
            - {name: SHARDKEEP_JOB, value: train}
            - {name: SHARDKEEP_TOKEN_FILE, value: /etc/shardkeep/token}
            # The program passes this folder to Checkpointer as `local`.
            - {name: LOCAL_CHECKPOINTS, value: /local}
            # A file's two copies must be on two machines, and a pod's host name does not tell.
            - {name: SHARDKEEP_NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            # How long torchrun lets the ranks save after SIGTERM. Its default is 30 s.
            - {name: TORCH_ELASTIC_SHUTDOWN_TIMEOUT, value: "270"}
          resources:
            limits: {nvidia.com/gpu: "8"}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: checkpoints, mountPath: /ckpt}
            - {name: tokens, mountPath: /etc/shardkeep, readOnly: true}
            - {name: shm, mountPath: /dev/shm}
            - {name: local, mountPath: /local}
      volumes:
        - name: checkpoints
          persistentVolumeClaim: {claimName: checkpoints}
        # The catalog survives a restart of the sidecar. If it is lost with the pod, no checkpoint
        # is lost.
        - name: catalog
          emptyDir: {}
        - name: tokens
          secret: {secretName: shardkeep-tokens}
        - name: shm
          emptyDir: {medium: Memory}
        # The memory tier. Its copies outlive the trainer's restarts, and go with the pod. It counts
        # towards the pod's memory, and the default budget is half of this size.
        - name: local
          emptyDir: {medium: Memory, sizeLimit: 512Gi}
