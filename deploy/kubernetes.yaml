# Two servers with a GPU each. An upgrade starts a new one before it drains an old one, so it needs one spare GPU.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: aloft
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: aloft}
  template:
    metadata:
      labels: {app: aloft}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8002"}
    spec:
      terminationGracePeriodSeconds: 150 # longer than --drain-delay and --drain-timeout together
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: aloft
          image: aloft:cuda # push yours, and name it here
          args: [serve, HuggingFaceTB/SmolLM2-135M-Instruct, --drain-delay=10s, --drain-timeout=2m, --stall-timeout=30s]
          env:
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: aloft, key: hf-token, optional: true}
            - name: ALOFT_API_KEY
              valueFrom:
                secretKeyRef: {name: aloft, key: api-key, optional: true}
          ports:
            - {name: http, containerPort: 8000}
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # Both probes answer while the model loads, so no start-up probe is needed.
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /health/live, port: http}
            periodSeconds: 10
          resources:
            requests: {cpu: "4", memory: 8Gi}
            limits: {memory: 8Gi, nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: cache # downloads and compiled kernels; a persistent volume would keep them across pods
          emptyDir: {}
        - name: shm # NCCL needs more than the default 64 MiB as soon as a server has several GPUs
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: aloft
spec:
  selector: {app: aloft}
  ports:
    - {name: http, port: 8000, targetPort: http}
    - {name: grpc, port: 8001, targetPort: grpc, appProtocol: kubernetes.io/h2c}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: aloft
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: aloft}
