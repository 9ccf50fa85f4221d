{{- if .Values.models }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tokengap.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tokengap.labels" . | nindent 4 }}
data:
  tokengap.toml: |
    {{- include "tokengap.config" . | trim | nindent 4 }}
{{- end }}
