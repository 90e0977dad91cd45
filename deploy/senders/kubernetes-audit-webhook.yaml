# Tells Sentinel who changed what in a cluster. Start kube-apiserver with:
#   --audit-webhook-config-file naming this file, and --audit-policy-file naming kubernetes-audit-policy.yaml
# Sentinel needs listen.tls, since Kubernetes' client sends no credentials over plain HTTP.
#
# Only names, images and replica counts are taken from a request's body. Reads, dry runs, leases and the control
# plane's routine writes give nothing. The Signals have a namespace, but no environment or cluster.
# The same route takes the output of `kubectl get events -A -o json`; each post of a changed list gives all its events.
apiVersion: v1
kind: Config
clusters:
  - name: sentinel
    cluster:
      server: https://sentinel.example.com:4318/webhooks/kubernetes
      certificate-authority: /etc/kubernetes/sentinel-ca.pem
users:
  - name: apiserver
    user: { token: THE_SECRET }   # webhooks.kubernetes.secret
contexts:
  - name: audit
    context: { cluster: sentinel, user: apiserver }
current-context: audit
