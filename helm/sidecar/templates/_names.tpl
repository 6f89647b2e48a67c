{{/* Every template here takes the adopting chart's root context, and reads .Values.sidecar. */}}

{{/* Cut to fit a label. */}}
{{- define "sidecar.stem" -}}
{{- $joined := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- .Values.sidecar.name | default $joined | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "sidecar.name" -}}
{{ include "sidecar.stem" . }}-sidecar
{{- end -}}

{{/* What the PodMonitor and the PodDisruptionBudget select. */}}
{{- define "sidecar.podLabels" -}}
deadletter-sidecar: {{ include "sidecar.stem" . | quote }}
{{- end -}}

{{/* Takes (dict "root" . "labels" EXTRA), and optionally "name" and "annotations". */}}
{{- define "sidecar.metadata" -}}
{{- $own := dict
  "app.kubernetes.io/name" .root.Chart.Name
  "app.kubernetes.io/instance" .root.Release.Name
  "app.kubernetes.io/component" "sidecar"
  "app.kubernetes.io/managed-by" .root.Release.Service -}}
metadata:
  name: {{ .name | default (include "sidecar.name" .root) }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- merge $own (.labels | default dict) | toYaml | nindent 4 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end -}}

{{/* The Prometheus operator calls a PodMonitor's job NAMESPACE/NAME. */}}
{{- define "sidecar.metricSelector" -}}
{{- if .Values.sidecar.metricSelector -}}
{{ .Values.sidecar.metricSelector }}
{{- else if .Values.sidecar.podMonitor.enabled -}}
job="{{ .Release.Namespace }}/{{ include "sidecar.name" . }}"
{{- else -}}
namespace="{{ .Release.Namespace }}"
{{- end -}}
{{- end -}}
