# tokengap beside vLLM in one pod. With only loopback between them, no buffer can hide there, and each
# `instance` in the metrics is one model server. Set both images and the model before you apply it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vllm
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: vllm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: vllm}
    spec:
      # The proxy drains for 10 + 120 s, and vLLM runs 5 s longer. vLLM then has 25 s to exit.
      terminationGracePeriodSeconds: 160
      automountServiceAccountToken: false
      # A Service named vllm would set VLLM_PORT, which vLLM reads as a setting.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: vllm
          image: vllm/vllm-openai:v0.11.0
          args: [--model, HuggingFaceTB/SmolLM2-135M-Instruct, --served-model-name, smollm2, --port, "8000"]
          env:
            - {name: HOME, value: /cache}
            - {name: USER, value: vllm}
          ports:
            - {name: vllm, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /health, port: vllm}
          lifecycle:
            # Both containers are told to stop at once. Without this wait, vLLM would cut the draining streams.
            preStop:
              sleep: {seconds: 135}
          resources:
            requests: {cpu: "4", memory: 16Gi}
            limits: {nvidia.com/gpu: 1}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
            - {name: shm, mountPath: /dev/shm}
        - name: tokengap
          image: localhost/tokengap:0.3.0
          args:
            - serve
            - --upstream=http://127.0.0.1:8000
            - --model=smollm2
            - --log=-
            - --drain-delay=10s
            - --drain-timeout=120s
          ports:
            - {name: http, containerPort: 8470}
            - {name: admin, containerPort: 9470}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          # No CPU limit: a throttled proxy stalls every stream that it carries.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: vllm
spec:
  selector: {app.kubernetes.io/name: vllm}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
# For Prometheus. A ServiceMonitor takes the job's name from here, and the rules look for "tokengap" in it.
apiVersion: v1
kind: Service
metadata:
  name: vllm-tokengap
  labels: {app.kubernetes.io/name: vllm, app.kubernetes.io/component: admin}
spec:
  clusterIP: None
  # A pod that is draining, or whose vLLM is not ready, must still be scraped.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: vllm}
  ports:
    - {name: admin, port: 9470, targetPort: admin}
