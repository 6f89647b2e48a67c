{{- define "sidecar-app.selectorLabels" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sidecar-app.labels" -}}
{{ include "sidecar-app.selectorLabels" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end -}}

{{- define "sidecar-app.serviceAccountName" -}}
{{- .Values.serviceAccount.name | default (ternary (include "sidecar.stem" .) "default" .Values.serviceAccount.create) -}}
{{- end -}}
