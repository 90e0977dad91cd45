image:
  # Built from deploy/container/Containerfile, and pushed where the cluster can pull it.
  repository: sentinel
  # Empty is the chart's appVersion.
  tag: ""
  pullSecrets: []

# Sentinel's settings for every pod, as TOML: --set-file settings=FILE.
# The chart overrides the data directory, addresses, keys and namespaces in them. A change restarts the pods.
settings: ""
# Settings that only one pod may run, or each Signal would come twice: [scrape], [probe] and [tail].
pollers: ""

secrets:
  # A Secret with ingest.token, redact.key and nats.token, of letters and digits. Empty, the chart makes one and keeps
  # it. Set it if you use `helm template` or Argo CD, which would make new keys each time.
  keys: ""
  # A Secret whose entries appear in /run/sentinel/secrets/, for the settings that end in _file.
  files: ""

kubernetes:
  # Sentinel gets a Role in each, and watches them. With none, it has no access to the cluster.
  namespaces: []
  # Without it, Sentinel can only watch.
  patch: true
  # It also reads the nodes, and the pods of kube-system. That takes a ClusterRole.
  nodes: true

# Runs ingest, detect and respond in pods of their own, on a NATS cluster.
# When you change this, sentinel-0 keeps its volume and audit log, but the streams start empty. So do it while no
# incident is open.
split:
  enabled: false
  ingestReplicas: 2
  # Each has one detector. To change the number:
  # 1. Delete the Deployment sentinel-ingest, and let detection catch up.
  # 2. Delete the StatefulSet sentinel-detect. Its volumes stay.
  # 3. Upgrade with the new number and --set 'extraArgs={--repartition}'. The other pods restart until sentinel-0 has
  #    recorded it.
  # 4. Upgrade without extraArgs.
  partitions: 2

nats:
  # Servers of your own, separated by commas. Empty, the chart runs NATS: in Sentinel's pod, or split, as a cluster.
  # The credentials of your own servers go in `settings`.
  url: ""
  image: nats:2.10-alpine
  # When split: the copies of each stream, and the size of the chart's cluster.
  replicas: 3

storage:
  # Empty is the cluster's default.
  className: ""
  respond: 10Gi
  detect: 2Gi
  nats: 10Gi

resources:
  ingest:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  detect:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  # Also the single pod's.
  respond:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  nats:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

serviceAccountAnnotations: {}
nodeSelector: {}
tolerations: []

# For Sentinel's pods. To scrape them another way, keep the container ports named `admin`.
podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "8787"
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
# More arguments of `sentinel run`, for the responder's pod: --accept-log or --repartition, for one start.
extraArgs: []
