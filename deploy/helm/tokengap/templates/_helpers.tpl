{{/* The name is cut short enough for "-admin" to follow. */}}
{{- define "tokengap.name" -}}
{{- ternary .Release.Name (printf "%s-tokengap" .Release.Name) (contains "tokengap" .Release.Name) | trunc 57 | trimSuffix "-" -}}
{{- end -}}

{{- define "tokengap.selectorLabels" -}}
app.kubernetes.io/name: tokengap
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "tokengap.labels" -}}
{{ include "tokengap.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* Helm reads the numbers of a values file as floats, and would print a million as 1e+06. */}}
{{- define "tokengap.text" -}}
{{- if kindIs "float64" . }}{{ toJson . }}{{ else if kindIs "slice" . }}{{ join "," . }}{{ else }}{{ . }}{{ end -}}
{{- end -}}

{{/* Settings are passed as flags, because the proxy rejects a misspelt flag but must ignore a misspelt variable. */}}
{{- define "tokengap.settingFlags" -}}
{{- $owned := dict "upstream" "set upstream" "listen" "set service.port" "admin-listen" "the probes need port 9470" "admin-token" "set adminToken.secretName" "drain-delay" "set drain.delaySeconds" "drain-timeout" "set drain.timeoutSeconds" -}}
{{- $owned = merge $owned (dict "models" "set models" "tag-key" "set tagKey.secretName" "canary-token" "set canary.token.secretName" "canary-url" "set canary.urls" "canary-every" "set canary.every") -}}
{{- if .Values.models }}
{{- $_ := set $owned "config" "the file that holds models is in its place" }}
- --config=/etc/tokengap-chart/tokengap.toml
{{- end }}
{{- range $name, $source := .Values.tags }}
- {{ printf "--tag=%s=%s" $name $source | quote }}
{{- end }}
{{- with (.Values.canary).urls }}
{{- $_ := required "canary.urls needs a token; set canary.token.secretName" (($.Values.canary).token).secretName }}
{{- range . }}
{{- /* The flag is split at commas, so commas in a URL's query are escaped. */}}
{{- $query := regexFind "[?].*" . }}
- {{ printf "--canary-url=%s%s" (trimSuffix $query .) (replace "," "%2C" $query) | quote }}
{{- end }}
- {{ printf "--canary-every=%s" ($.Values.canary.every | default "1m") | quote }}
{{- end }}
{{- range $key, $value := .Values.settings }}
{{- $flag := replace "_" "-" $key }}
{{- if hasKey $owned $flag }}
{{- fail (printf "settings.%s is set by the chart itself; %s" $key (get $owned $flag)) }}
{{- else if kindIs "bool" $value }}
- --{{ if not $value }}no-{{ end }}{{ $flag }}
{{- else if not (kindIs "invalid" $value) }}
- {{ printf "--%s=%s" $flag (include "tokengap.text" $value) | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/* After `helm upgrade --reuse-values`, values that the earlier chart lacked are missing. */}}
{{- define "tokengap.env" -}}
{{- range $name, $secret := dict "ADMIN_TOKEN" .Values.adminToken "CANARY_TOKEN" (.Values.canary).token "TAG_KEY" .Values.tagKey }}
{{- if ($secret).secretName }}
- name: TOKENGAP_{{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ quote $secret.secretName }}, key: {{ quote (required "a secretName needs its key beside it" $secret.key) }}}
{{- end }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Budgets by model have no flags. JSON's strings and numbers are TOML's too. */}}
{{- define "tokengap.config" -}}
{{- range .Values.models }}
[models.{{ toJson .name }}]
{{- range $key, $value := omit . "name" }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end -}}
