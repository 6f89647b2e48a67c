{{ include "sidecar.objects" . }}
