{{/* A pod of Sentinel. Takes a list: the root, and ingest, detect or respond. */}}
{{- define "sentinel.pod" -}}
{{- $root := first . -}}
{{- $role := last . -}}
{{- $values := $root.Values -}}
{{- $name := include "sentinel.name" $root -}}
{{- $responds := eq $role "respond" -}}
metadata:
  labels: {{- include "sentinel.labels" . | nindent 4 }}
  annotations:
    checksum/settings: {{ include (print $root.Template.BasePath "/settings.yaml") $root | sha256sum }}
    {{- range $key, $value := $values.podAnnotations }}
    {{ $key }}: {{ quote $value }}
    {{- end }}
spec:
  {{- include "sentinel.placement" . | nindent 2 }}
  {{- if $responds }}
  serviceAccountName: {{ $name }}
  {{- end }}
  automountServiceAccountToken: {{ and $responds (not (empty $values.kubernetes.namespaces)) }}
  # Time for a running tool to finish.
  terminationGracePeriodSeconds: 90
  {{- if eq (include "sentinel.nats" $root) "sidecar" }}
  initContainers:
    # As a sidecar, it starts before Sentinel and stops after it.
    - name: nats
      restartPolicy: Always
      image: {{ quote $values.nats.image }}
      args: [--addr, 127.0.0.1, --jetstream, --store_dir, /data]
      resources: {{ toJson $values.resources.nats }}
      {{- include "sentinel.confinement" . | nindent 6 }}
      volumeMounts:
        - {name: data, mountPath: /data, subPath: nats}
  {{- end }}
  containers:
    - name: sentinel
      image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default $root.Chart.AppVersion) | quote }}
      args:
        - run
        {{- if $values.split.enabled }}
        - --role={{ $role }}
        {{- if $responds }}
        # For the pollers and Slack's buttons.
        - --role=ingest
        {{- end }}
        {{- end }}
        {{- range ternary $values.extraArgs list $responds }}
        - {{ quote . }}
        {{- end }}
      env:
        {{- if eq $role "detect" }}
        - name: SENTINEL_DETECT_PARTITIONS
          valueFrom:
            fieldRef:
              fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
        {{- end }}
        {{- range $values.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      ports:
        - {name: admin, containerPort: 8787}
        {{- if ne $role "detect" }}
        - {name: otlp-grpc, containerPort: 4317}
        - {name: otlp-http, containerPort: 4318}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: admin}
        periodSeconds: 2
        failureThreshold: 150
      livenessProbe:
        httpGet: {path: /healthz, port: admin}
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: admin}
        periodSeconds: 5
        timeoutSeconds: 3
      resources: {{ get $values.resources $role | toJson }}
      {{- include "sentinel.confinement" . | nindent 6 }}
      volumeMounts:
        - {name: data, mountPath: /var/lib/sentinel, subPath: sentinel}
        - {name: settings, mountPath: /etc/sentinel, readOnly: true}
        - {name: keys, mountPath: /run/sentinel/keys, readOnly: true}
        {{- if $values.secrets.files }}
        - {name: secrets, mountPath: /run/sentinel/secrets, readOnly: true}
        {{- end }}
        - {name: tmp, mountPath: /tmp}
        {{- range $values.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    {{- if eq $role "ingest" }}
    - {name: data, emptyDir: {sizeLimit: 64Mi}}
    {{- end }}
    - name: settings
      configMap:
        name: {{ $name }}
        items:
          - {key: sentinel.toml, path: sentinel.toml}
          - {key: chart.toml, path: conf.d/chart.toml}
          {{- if $responds }}
          - {key: pollers.toml, path: conf.d/pollers.toml}
          {{- end }}
    - name: keys
      secret: {secretName: {{ include "sentinel.keys" $root }}, defaultMode: 0440}
    {{- with $values.secrets.files }}
    - name: secrets
      secret: {secretName: {{ . }}, defaultMode: 0440}
    {{- end }}
    - {name: tmp, emptyDir: {sizeLimit: 1Gi}}
    {{- range $values.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}
