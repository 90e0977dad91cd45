//! Damaged files. One that takes a change then holds it, so the same change again alters nothing.

use std::collections::BTreeMap;

use super::declare;
use crate::domain::{Declared, Gitops, Service};
use crate::signal::mutate::fuzz_text;
use crate::signal::trials::quick_and_long;

const MANIFEST: &str = "# Größe
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2 # two
  template:
    spec:
      containers:
      - name: web
        image: 'web:1.9'
        args:
          - |
            text
---
kind: VirtualService
metadata: {name: web}
spec:
  http:
    - route:
        - {destination: {subset: stable}, weight: 40}
        - destination: {subset: canary}
";
const VALUES: &str = "usual: &usual 2\r\nreplicaCount: *usual\r\nimage:\r\n    repository: web\r\n    tag: \"1.9\" # é\r\n\
                      resources: {}\r\nnodeSelector:\r\nweights: {stable: 40}\r\n";
const TFVARS: &str = "/* é */\nnote = <<-EOT\n  a \"{\n  EOT\nurl = \"${f(\"}\")}\"\nreplicas = 2 // two\nimage_tag = \"1.9\"\n\
                      spot = false\ncpu = \"1\"\nmemory = \"2Gi\"\nweights = { stable = 40, \"canary\" : 60 }\n";
const VARIABLES: &str =
    "variable \"replicas\" {\n  validation {\n    condition = var.replicas >= [2][0]\n  }\n  default = 2\n}\n";

fn fuzz_file(runs: u64, file: &str, sample: &str) {
    let gitops: Gitops = toml::from_str(&format!("file = '{file}'")).unwrap();
    let changes = [
        Declared::Replicas { count: 12 },
        Declared::Image { container: String::new(), image: "web:1.8".into(), is_main: false },
        Declared::Requests {
            container: String::new(),
            cpu: Some("250m".into()),
            memory: Some("1Gi".into()),
            is_main: false,
        },
        Declared::Capacity {
            spot: true,
            node_selector: BTreeMap::from([("pool".into(), "spot".into())]),
            changes_tolerations: false,
            drops_label: false,
        },
        Declared::Weights { weights: BTreeMap::from([("stable".into(), 100), ("canary".into(), 0)]) },
    ];
    fuzz_text(runs, &[sample], |text| {
        let mut is_taken = false;
        for change in changes.chunks(1) {
            let edit = |text: &str| declare(text, change, &gitops, &Service::default(), "web");
            if let Ok(edited) = edit(text) {
                assert_eq!(edit(&edited).ok().as_ref(), Some(&edited), "{change:?}");
                is_taken = true;
            }
        }
        is_taken
    });
}

quick_and_long!(yaml, 60, 1000);
fn yaml(runs: u64) {
    fuzz_file(runs, "web.yaml", MANIFEST);
    fuzz_file(runs, "values.yaml", VALUES);
}

quick_and_long!(terraform, 300, 5000);
fn terraform(runs: u64) {
    fuzz_file(runs, "prod.tfvars", TFVARS);
    fuzz_file(runs, "variables.tf", VARIABLES);
}
