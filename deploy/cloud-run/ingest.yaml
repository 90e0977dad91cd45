# The ingest role on Cloud Run. It keeps no state; NATS, the detectors and the responder run in the VPC.
# Every node needs the same redact.key, redact.patterns, nats.partitions and nats.replicas.
# Replace IMAGE, SERVICE_ACCOUNT, NETWORK and SUBNET, make the three secrets, then:
#   gcloud run services replace ingest.yaml --region REGION
apiVersion: serving.knative.dev/v1
kind: Service
metadata:
  name: sentinel-ingest
  annotations:
    run.googleapis.com/ingress: internal
    # Sentinel checks its own token, which travels in the header that IAM would read.
    run.googleapis.com/invoker-iam-disabled: "true"
spec:
  template:
    metadata:
      annotations:
        autoscaling.knative.dev/minScale: "1"
        autoscaling.knative.dev/maxScale: "10"
        # The connection to NATS must answer pings between requests.
        run.googleapis.com/cpu-throttling: "false"
        run.googleapis.com/network-interfaces: '[{"network": "NETWORK", "subnetwork": "SUBNET"}]'
        run.googleapis.com/vpc-access-egress: private-ranges-only
    spec:
      # It needs roles/secretmanager.secretAccessor on the secrets, and nothing else.
      serviceAccountName: SERVICE_ACCOUNT
      containerConcurrency: 80
      timeoutSeconds: 60
      containers:
        - image: IMAGE
          args: [run, --role, ingest]
          ports:
            # A service has one port: this is OTLP/HTTP, logs and webhooks. For OTLP/gRPC, h2c and 4317.
            - name: http1
              containerPort: 4318
          env:
            - name: SENTINEL__DATA_DIR
              value: /tmp/sentinel
            # These two, and the redaction key, must equal those of the other nodes.
            - name: SENTINEL__NATS__PARTITIONS
              value: "2"
            - name: SENTINEL__NATS__REPLICAS
              value: "3"
            - name: SENTINEL__REDACT__KEY
              valueFrom:
                secretKeyRef: {name: sentinel-redact-key, key: latest}
            - name: SENTINEL__NATS__URL
              valueFrom:
                secretKeyRef: {name: sentinel-nats-url, key: latest}
            - name: SENTINEL__LISTEN__TOKEN
              valueFrom:
                secretKeyRef: {name: sentinel-ingest-token, key: latest}
          resources:
            limits: {cpu: "1", memory: 1Gi}
          startupProbe:
            httpGet: {path: /readyz, port: 8787}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: 8787}
