apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: sglang
spec:
  serviceName: sglang
  replicas: 2  # stoker.yaml lists each one
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: sglang}
  template:
    metadata:
      labels: {app.kubernetes.io/name: sglang}
    spec:
      terminationGracePeriodSeconds: 120  # on SIGTERM it finishes its answers, with no deadline of its own
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: sglang
          image: lmsysorg/sglang:v1.0.1
          command: [python3, -m, sglang.launch_server]
          args:
            - --model-path=Qwen/Qwen3-8B
            - --host=0.0.0.0
            - --port=30000
            - --api-key=$(SGLANG_KEY)
            - --enable-cache-report
            - --tool-call-parser=qwen
            - --reasoning-parser=qwen3
            - --sleep-on-idle
          env:
            - {name: HF_HOME, value: /models}
            - name: SGLANG_KEY
              valueFrom:
                secretKeyRef: {name: stoker, key: SGLANG_KEY}
          ports:
            - {name: http, containerPort: 30000}
          startupProbe:  # half an hour, to download and load the model
            httpGet: {path: /health, port: http}
            timeoutSeconds: 10
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /ready, port: http}
            timeoutSeconds: 5
          livenessProbe:  # it generates a token, so it is asked seldom and given long
            httpGet: {path: /health, port: http}
            periodSeconds: 60
            timeoutSeconds: 30
          resources:
            requests: {cpu: "4", memory: 32Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 8Gi}}
  volumeClaimTemplates:
    - metadata: {name: models}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 50Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: sglang
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: sglang}
  ports:
    - {name: http, port: 30000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sglang
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: sglang}
