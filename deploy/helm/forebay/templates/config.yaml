apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "forebay.name" . }}
  labels: {{- include "forebay.labels" . | nindent 4 }}
data:
  forebay.toml: |
    {{- include "forebay.config" . | nindent 4 }}
