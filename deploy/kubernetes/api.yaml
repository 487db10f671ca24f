apiVersion: apps/v1
kind: Deployment
metadata:
  name: onnxkiln-api
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: onnxkiln, app.kubernetes.io/component: api }
  template:
    metadata:
      labels: { app.kubernetes.io/name: onnxkiln, app.kubernetes.io/component: api }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "8000" }
    spec:
      # The links would set ONNXKILN_PORT, which is one of our settings, to a URL.
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pod's pause container is then process 1, and reaps orphaned processes.
      shareProcessNamespace: true
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: api
          image: onnxkiln:0.3.0
          args: [serve, --workers, "0"]
          envFrom:
            - configMapRef: { name: onnxkiln }
            - secretRef: { name: onnxkiln-storage }
            - secretRef: { name: onnxkiln-metrics, optional: true }
          env:
            - { name: ONNXKILN_TOKENS_FILE, value: /etc/onnxkiln/tokens }
          lifecycle:
            # New requests arrive until every proxy has heard that the pod is going.
            preStop:
              exec: { command: [sleep, "10"] }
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
            requests: { cpu: 250m, memory: 512Mi, ephemeral-storage: 10Gi }
            limits: { memory: 1Gi, ephemeral-storage: 40Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
            - { name: tokens, mountPath: /etc/onnxkiln, readOnly: true }
      volumes:
        - { name: tokens, secret: { secretName: onnxkiln-tokens, defaultMode: 0440 } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: onnxkiln
spec:
  selector: { app.kubernetes.io/name: onnxkiln, app.kubernetes.io/component: api }
  ports:
    - { name: http, port: 80, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: onnxkiln-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: onnxkiln, app.kubernetes.io/component: api }
