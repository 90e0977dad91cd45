# Sends a copy of an OpenTelemetry Collector's data to Sentinel. In settings that you already have,
# add the exporter, and name it in each pipeline beside the others. Newer releases call it otlp_http.
receivers:
  otlp:
    protocols:
      # Not 4317 and 4318, which Sentinel has when it runs on the same host.
      grpc:
        endpoint: 127.0.0.1:14317
      http:
        endpoint: 127.0.0.1:14318

processors:
  # A long timeout delays detection and verification.
  batch:
    timeout: 1s

exporters:
  otlphttp/sentinel:
    endpoint: ${env:SENTINEL_OTLP_URL:-http://127.0.0.1:4318}
    compression: gzip
    headers:
      # Sentinel's listen.token.
      Authorization: Bearer ${env:SENTINEL_INGEST_TOKEN:-none}
    # Sentinel answers 503 while it cannot store, and drops a repeat that comes within ten minutes.
    retry_on_failure:
      initial_interval: 1s
      max_elapsed_time: 5m
    sending_queue:
      queue_size: 1000

service:
  pipelines:
    logs:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/sentinel]
    metrics:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/sentinel]
    traces:
      receivers: [otlp]
      processors: [batch]
      exporters: [otlphttp/sentinel]
