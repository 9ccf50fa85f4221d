{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "tokengap.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tokengap.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "tokengap.selectorLabels" . | nindent 6 }}
{{- end }}
