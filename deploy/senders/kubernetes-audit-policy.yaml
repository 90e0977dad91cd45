# What kube-apiserver sends through kubernetes-audit-webhook.yaml.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Request   # the body tells a scaling from a deploy, and names the images
    verbs: [create, update, patch, delete]
    resources:
      - group: apps
  - level: Metadata
    resources:
      - group: ""
        resources: [pods/exec, pods/attach, pods/portforward]
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
