apiVersion: apps/v1
kind: Deployment
metadata:
  name: stoker
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: stoker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: stoker}
    spec:
      terminationGracePeriodSeconds: 100  # the pause, server.drain, and time to store the last records
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: stoker}
      containers:
        - name: stoker
          image: stoker:0.1.0
          envFrom:
            - secretRef: {name: stoker}
          ports:
            - {name: http, containerPort: 4080}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            timeoutSeconds: 5
          lifecycle:
            # On SIGTERM Stoker stops accepting at once, so first let the Service forget this pod.
            preStop:
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/stoker, readOnly: true}
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: stoker}}
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: stoker
spec:
  selector: {app.kubernetes.io/name: stoker}
  ports:
    - {name: http, port: 4080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stoker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: stoker}
