{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "forebay.name" . }}
  labels:
    {{- include "forebay.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alert rules look for the job "forebay".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "forebay.labels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
{{- end }}
