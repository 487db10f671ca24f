apiVersion: apps/v1
kind: Deployment
metadata:
  name: onnxkiln-worker
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: onnxkiln, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: onnxkiln, app.kubernetes.io/component: worker }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      # The links would set ONNXKILN_PORT, which is one of our settings, to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pod's pause container is then process 1, and reaps orphaned processes.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 90
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: onnxkiln:0.3.0
          args: [worker, --workers, "1", --shutdown-seconds, "60"]
          envFrom:
            - configMapRef: { name: onnxkiln }
            - secretRef: { name: onnxkiln-storage }
            - secretRef: { name: onnxkiln-metrics, optional: true }
          ports:
            - { name: http, containerPort: 8000 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 4Gi, ephemeral-storage: 10Gi }
            # For a compile and a check at once, which get 45% each, and the worker.
            limits: { memory: 15Gi, ephemeral-storage: 40Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
# A compile keeps a core busy, so use of the CPU tracks the share of workers that have a job.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: onnxkiln-worker
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: onnxkiln-worker }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: { type: Utilization, averageUtilization: 60 }
  behavior:
    scaleDown:
      stabilizationWindowSeconds: 600
