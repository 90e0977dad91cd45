# A receiver for the OpenTelemetry Collector that shows Sentinel a cluster's state. Add it to a logs pipeline that has
# the exporter of ../collector/otelcol.yaml. With several clusters, give each Collector's resource a k8s.cluster.name.
#
# Any kind may be left out, and `mode: watch` works for each. A change is seen at the next pull, and an object that a
# later pull lacks has gone. While pulls have stopped, no fault opens or ends. After a day, the objects are forgotten.
receivers:
  k8sobjects:
    objects:
      - { name: deployments, group: apps, mode: pull, interval: 1m }
      - { name: statefulsets, group: apps, mode: pull, interval: 1m }
      - { name: daemonsets, group: apps, mode: pull, interval: 1m }
      - { name: pods, mode: pull, interval: 1m }
      - { name: nodes, mode: pull, interval: 1m }
      - { name: services, mode: pull, interval: 1m }
      - { name: endpointslices, group: discovery.k8s.io, mode: pull, interval: 1m }
      - { name: resourcequotas, mode: pull, interval: 1m }
      - { name: persistentvolumeclaims, mode: pull, interval: 1m }
      - { name: events, mode: watch }
