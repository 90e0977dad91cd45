use std::collections::BTreeMap;

use super::{declare, hcl};
use crate::domain::{Declared, Gitops, Service};

fn edit(file: &str, keys: &str, text: &str, declared: &[Declared]) -> anyhow::Result<String> {
    let gitops: Gitops = toml::from_str(&format!("file = '{file}'\nkeys = {{ {keys} }}")).unwrap();
    declare(text, declared, &gitops, &Service::default(), "web")
}

fn replicas(count: u32) -> Declared {
    Declared::Replicas { count }
}

fn image(container: &str, image: &str) -> Declared {
    Declared::Image { container: container.into(), image: image.into(), is_main: false }
}

fn requests(cpu: &str, memory: &str) -> Declared {
    Declared::Requests { container: String::new(), cpu: Some(cpu.into()), memory: Some(memory.into()), is_main: false }
}

fn spot() -> Declared {
    let node_selector = BTreeMap::from([("cloud.google.com/gke-spot".to_string(), "true".to_string())]);
    Declared::Capacity { spot: true, node_selector, changes_tolerations: false, drops_label: false }
}

fn weights(stable: u32, canary: u32) -> Declared {
    Declared::Weights { weights: BTreeMap::from([("stable".to_string(), stable), ("canary".to_string(), canary)]) }
}

const MANIFEST: &str = r#"# Größe: siehe Wiki ☕
---
---
apiVersion: v1
kind: Service
metadata: {name: web}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: other
spec:
  replicas: 2
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "web"
spec:
  replicas:   2    # replicas: 2
  template:
    spec:
      containers:
      - name: proxy
        image: 'envoy:1.30'
      - name: web
        image: "registry:5000/web:1.9" # pinned
        args:
          - |
            image: web:1.9

      # The end of the pod.
---
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: web
spec:
  http:
    - match: [{headers: {x-canary: {exact: "1"}}}]
      route:
        - destination: {host: web, subset: canary}
    - route:
        - {destination: {host: web, subset: stable}, weight: 40}
        - destination: {host: web, subset: canary} # new"#;

#[test]
fn a_manifest_changes_only_where_it_must() {
    let declared = [
        replicas(12),
        image("web", "registry:5000/web:1.8"),
        image("proxy", "envoy:1.29"),
        requests("250m", "1Gi"),
        spot(),
        weights(100, 0),
    ];
    let added = "            image: web:1.9\n        resources:\n          requests:\n            cpu: 250m\n            \
                 memory: 1Gi\n      nodeSelector:\n        cloud.google.com/gke-spot: \"true\"\n";
    let wanted = MANIFEST
        .replace("replicas:   2", "replicas:   12")
        .replace("5000/web:1.9", "5000/web:1.8")
        .replace("envoy:1.30", "envoy:1.29")
        .replace("            image: web:1.9\n", added)
        .replace("weight: 40", "weight: 100")
        .replace("# new", "# new\n          weight: 0");
    assert_eq!(edit("web.yaml", "", MANIFEST, &declared).unwrap(), wanted);
    assert_eq!(edit("web.yaml", "", &wanted, &declared).unwrap(), wanted);
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(edit("web.yaml", "", &from_windows(MANIFEST), &declared).unwrap(), from_windows(&wanted));
}

#[test]
fn helm_values_keep_their_comments_and_quotes() {
    let values = "replicaCount: \"1\"\nimage:\n    repository: shop/web\n    tag: v2 # or appVersion\n\
                  resources: {}\n    # limits:\n    #     cpu: 100m\nnodeSelector: # any\nport: 80\n";
    let wanted = "replicaCount: \"3\"\nimage:\n    repository: shop/web\n    tag: \"1.10\" # or appVersion\n\
                  resources: {requests: {cpu: \"2\", memory: 64Mi}}\n    # limits:\n    #     cpu: 100m\n\
                  nodeSelector: {cloud.google.com/gke-spot: \"true\"} # any\nport: 80\n";
    let declared = [replicas(3), image("web", "ghcr.io/shop/web:1.10"), requests("2", "64Mi"), spot()];
    assert_eq!(edit("values.yaml", "", values, &declared).unwrap(), wanted);
    assert_eq!(
        edit("values.yaml", "replicas = 'web.scale.min'", "web:\n    port: 80\n\n# More.\nx: 1", &[replicas(3)])
            .unwrap(),
        "web:\n    port: 80\n    scale:\n        min: 3\n\n# More.\nx: 1"
    );
    let aliased = "usual: &usual 2\nreplicaCount: *usual\n";
    assert_eq!(edit("values.yaml", "", aliased, &[replicas(3)]).unwrap(), aliased.replace("*usual", "3"));
}

#[test]
fn every_one_of_repeated_blocks_is_read() {
    let text = "locals {\n  cpu = 1\n}\nlocals {\n  ram = 2\n}\n";
    assert_eq!(hcl::parse(text).unwrap(), serde_json::json!({"locals": {"cpu": 1, "ram": 2}}));
    let split = "variable \"replicas\" {\n  default = 2\n}\nvariable \"replicas\" {\n  type = number\n}\n";
    assert_eq!(edit("variables.tf", "", split, &[replicas(4)]).unwrap(), split.replace('2', "4"));
}

#[test]
fn terraform_variables_and_defaults_change_in_place() {
    let tfvars = "# replicas = 1\r\n/* replicas = 1\r\n*/\r\nnote = <<-EOT\r\n  replicas = 1 \"{\r\n  EOT\r\n\
                  url = \"http://${lookup(var.x, \"}#\")}\"\r\nreplicas  = 2 // two\r\nimage_tag = \"1.9\"\r\nspot = false\r\n\
                  weights = { stable = 40, \"canary\" : 60 }\r\nsize = {\r\n  cpu = 2\r\n  ram = \"2Gi\"\r\n}";
    let declared = [replicas(5), image("", "web:1.8"), spot(), weights(100, 0), requests("0.5", "1Gi")];
    let wanted = tfvars
        .replace("= 2 //", "= 5 //")
        .replace("1.9", "1.8")
        .replace("false", "true")
        .replace("= 40", "= 100")
        .replace(": 60", ": 0")
        .replace("cpu = 2", "cpu = 0.5")
        .replace("2Gi", "1Gi");
    assert_eq!(edit("prod.tfvars", "cpu = 'size.cpu', memory = 'size.ram'", tfvars, &declared).unwrap(), wanted);

    let variables = "variable \"zones\" { default = 2 }\nvariable \"replicas\" {\n  type    = number\n  validation {\n    \
                     condition = var.replicas >= 2\n  }\n  default = 2 # least\n}\n";
    assert_eq!(
        edit("variables.tf", "", variables, &[replicas(4)]).unwrap(),
        variables.replace("2 # least", "4 # least")
    );
}

#[test]
fn what_cannot_be_edited_safely_is_refused_with_the_reason() {
    let autoscaled = MANIFEST.replace("  replicas:   2 ", "  ");
    let cases = [
        ("a.yaml", "replicaCount: &n 2\nworkers: *n\n", replicas(3), "without changing other values"),
        ("a.yaml", "a: &a {requests: {cpu: 1}}\nresources: *a\n", requests("2", "1Gi"), "cannot be edited in place"),
        ("a.yaml", "replicaCount: [\n", replicas(3), "not plain YAML"),
        ("a.yaml", "replicaCount: ${REPLICAS}\n", replicas(3), "filled in by a template"),
        ("a.yaml", "port: 80\n", replicas(3), "gitops.keys.replicas"),
        ("a.yaml", "image: {repository: web, tag: a}\n", image("proxy", "envoy:1"), "its image is not envoy"),
        ("a.yaml", "image: {repository: web}\n", image("", "web@sha256:ab"), "has none"),
        ("a.yaml", autoscaled.as_str(), replicas(3), "leaves `replicas`"),
        ("a.yaml", MANIFEST, image("cache", "redis:7"), "no container named cache"),
        ("a.tfvars", "replicas = var.base * 2\n", replicas(3), "not a plain value"),
        ("a.tfvars", "cpu = 256\nmemory = 512\n", requests("250m", "1Gi"), "is a number"),
        ("a.tfvars", "replicas = 1\nname = \"open\n", replicas(3), "line 2 has no end"),
        ("a.tfvars", "replicas = 1\nreplicas = 3\n", replicas(3), "more than once"),
        ("a.tf", "variable \"replicas\" {}\n", replicas(3), "has no `replicas`"),
    ];
    for (file, text, declared, reason) in cases {
        let outcome = edit(file, "", text, &[declared]);
        assert!(outcome.as_ref().is_err_and(|why| why.to_string().contains(reason)), "{text}: {outcome:?}");
    }
}

#[test]
fn weights_change_only_in_routes_with_the_host_and_split_of_the_main_one() {
    let route = |host: &str, stable: u32| {
        let to = |subset: &str, weight: u32| {
            format!(
                "        - destination:\n            host: {host}\n            subset: {subset}\n          weight: {weight}\n"
            )
        };
        format!("    - route:\n{}{}", to("stable", stable), to("canary", 100 - stable))
    };
    let file = |stable: u32| {
        let routes = [route("payments", 90), route("web", stable), route("web", 50), route("web", stable)].concat();
        format!("apiVersion: v1\nkind: VirtualService\nmetadata:\n  name: web\nspec:\n  http:\n{routes}")
    };
    assert_eq!(edit("web.yaml", "", &file(90), &[weights(100, 0)]).unwrap(), file(100));
}

#[test]
fn values_that_name_no_container_are_the_main_ones() {
    let of = |container: &str, is_main: bool| {
        let memory = Some("64Mi".to_string());
        [
            Declared::Image { container: container.into(), image: "envoy:1.29".into(), is_main },
            Declared::Requests { container: container.into(), cpu: None, memory, is_main },
        ]
    };
    let helm = "image:\n  tag: a\nresources:\n  requests:\n    memory: 1Gi\n";
    for (file, text) in [("a.yaml", helm), ("a.tfvars", "image_tag = \"a\"\nmemory = \"1Gi\"\n")] {
        for declared in of("proxy", false) {
            let why = edit(file, "", text, &[declared]).unwrap_err().to_string();
            assert!(why.contains("proxy is not known to be the main one"), "{why}");
        }
        assert!(edit(file, "", text, &of("app", true)).is_ok() && edit(file, "", text, &of("web", false)).is_ok());
    }
    let named = edit("a.yaml", "image = 'proxy'", "proxy: envoy:1.30\n", &[image("proxy", "envoy:1.29")]);
    assert_eq!(named.unwrap(), "proxy: envoy:1.29\n");
}

#[test]
fn a_move_that_needs_more_than_new_labels_is_refused_unless_a_boolean_makes_it() {
    for (changes_tolerations, drops_label, reason) in [(true, false, "tolerations"), (false, true, "a label out")] {
        let node_selector = BTreeMap::from([("pool".to_string(), "spot".to_string())]);
        let declared = [Declared::Capacity { spot: true, node_selector, changes_tolerations, drops_label }];
        for text in [MANIFEST, "nodeSelector: {}\n"] {
            assert!(edit("a.yaml", "", text, &declared).unwrap_err().to_string().contains(reason));
        }
        assert_eq!(edit("a.tfvars", "", "spot = false\n", &declared).unwrap(), "spot = true\n");
    }
}
