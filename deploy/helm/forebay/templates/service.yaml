{{- /* Metrics have no token, so they have a Service of their own that stays inside the cluster. */ -}}
{{- range $service := list
      (dict "suffix" "" "name" "grpc" "port" 7410 "type" .Values.service.type "annotations" .Values.service.annotations)
      (dict "suffix" "-metrics" "name" "metrics" "port" 7411 "type" "ClusterIP") }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "forebay.name" $ }}{{ .suffix }}
  labels:
    {{- include "forebay.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ .name }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .type }}
  selector:
    {{- include "forebay.labels" $ | nindent 4 }}
    app.kubernetes.io/component: daemon
  ports:
    - { name: {{ .name }}, port: {{ .port }}, targetPort: {{ .name }} }
{{- end }}
