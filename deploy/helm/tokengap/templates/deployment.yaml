{{- $annotations := .Values.podAnnotations | default dict }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $mounts := .Values.extraVolumeMounts | default list }}
{{- if .Values.models }}
{{- /* The checksum makes a change of budgets roll the pods, which drain. */}}
{{- $annotations = merge (dict "checksum/config" (include "tokengap.config" . | sha256sum)) $annotations }}
{{- $volumes = append $volumes (dict "name" "chart-config" "configMap" (dict "name" (include "tokengap.name" .))) }}
{{- $mounts = append $mounts (dict "name" "chart-config" "mountPath" "/etc/tokengap-chart" "readOnly" true) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "tokengap.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tokengap.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- include "tokengap.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tokengap.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.timeoutSeconds 10 }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tokengap
          image: "{{ .Values.image.repository }}:{{ include "tokengap.text" (.Values.image.tag | default .Chart.AppVersion) }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - {{ printf "--upstream=%s" (required "no upstream is set; try --set upstream=http://vllm:8000" .Values.upstream) | quote }}
            - --listen=:8470
            - --admin-listen=:9470
            - --drain-delay={{ int .Values.drain.delaySeconds }}s
            - --drain-timeout={{ int .Values.drain.timeoutSeconds }}s
            {{- include "tokengap.settingFlags" . | trim | nindent 12 }}
          {{- with include "tokengap.env" . | trim }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8470}
            - {name: admin, containerPort: 9470}
          startupProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 1
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 2
          # This probe allows many failures, because a restart cuts every stream.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "tokengap.selectorLabels" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- toYaml (dict $key $value) | nindent 6 }}
      {{- end }}
      {{- end }}
