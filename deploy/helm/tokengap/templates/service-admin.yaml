apiVersion: v1
kind: Service
metadata:
  name: {{ include "tokengap.name" . }}-admin
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "tokengap.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  # A pod that is draining, or whose workers are frozen, must still be scraped.
  publishNotReadyAddresses: true
  selector:
    {{- include "tokengap.selectorLabels" . | nindent 4 }}
  ports:
    - {name: admin, port: 9470, targetPort: admin}
