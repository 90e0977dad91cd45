//! The metrics of OpenTelemetry's conventions, old and new, and of the common exporters.
//!
//! A name also stands for its spelling in Prometheus. The first row that admits a series holds.

use crate::domain::Means::{self, *};
use crate::domain::{Form, Measure, Purpose};
use crate::signal::Record;

pub struct Row {
    /// With white space between.
    pub names: &'static str,
    /// For each, one of the attributes must have one of the values.
    when: [Option<(&'static str, &'static str)>; 2],
    pub is_of_the_host: bool,
    pub measure: Measure,
}

const fn row(means: Means, names: &'static str) -> Row {
    let measure = Measure {
        means,
        form: Form::Amount,
        purpose: Purpose::Judged,
        falls: false,
        is_guess: false,
        is_probed: false,
        scale: Some(1.0),
    };
    Row { names, when: [None; 2], is_of_the_host: false, measure }
}

impl Row {
    const fn when(self, keys: &'static str, values: &'static str) -> Row {
        Row { when: [Some((keys, values)), self.when[0]], ..self }
    }

    const fn form(self, form: Form) -> Row {
        Row { measure: Measure { form, ..self.measure }, ..self }
    }

    const fn purpose(self, purpose: Purpose) -> Row {
        Row { measure: Measure { purpose, ..self.measure }, ..self }
    }

    /// Its unit when the metric states none.
    const fn scale(self, scale: f32) -> Row {
        Row { measure: Measure { scale: Some(scale), ..self.measure }, ..self }
    }

    const fn falls(self) -> Row {
        Row { measure: Measure { falls: true, ..self.measure }, ..self }
    }

    const fn probed(self) -> Row {
        Row { measure: Measure { is_probed: true, ..self.measure }, ..self }
    }

    const fn of_the_host(self) -> Row {
        Row { is_of_the_host: true, ..self }
    }

    pub fn admits(&self, record: &Record) -> bool {
        self.when.iter().flatten().all(|(keys, values)| {
            let value = keys.split(' ').find_map(|key| record.attributes.text(key));
            value.is_some_and(|value| values.split(' ').any(|wanted| wanted.eq_ignore_ascii_case(&value)))
        })
    }
}

const STATE: &str = "state system.memory.state system.filesystem.state cpu.mode mode db.client.connection.state";
const MESH: &str = "istio_requests_total istio_request_duration_milliseconds";
const SPAN_METRICS: &str = "traces.span.metrics.calls traces.span.metrics.duration traces_spanmetrics_calls_total
    traces_spanmetrics_latency";
const POOLS: &str = "db.client.connection.count db.client.connections.usage";

pub const ROWS: &[Row] = &[
    // Requests that a service serves, and calls that it makes.
    row(
        Requests,
        "http.server.request.duration http.server.requests http_requests_total http_request_duration_seconds
        http_server_requests_total rpc.server.call.duration grpc.server.call.duration grpc_server_handled_total
        grpc_server_handling_seconds messaging.process.duration flask_http_request_duration_seconds flask_http_request_total
        django_http_responses_total_by_status_total starlette_requests_total nginx_http_requests_total nginx.requests
        nginx_ingress_controller_request_duration_seconds
        traefik_service_requests_total traefik_service_request_duration_seconds haproxy_backend_http_responses_total
        caddy_http_request_duration_seconds apache_accesses_total apiserver_request_total",
    )
    .purpose(Purpose::Served),
    // Its name does not say that it is a counter, and remote write may not either.
    row(Requests, "nginx_ingress_controller_requests").purpose(Purpose::Served).form(Form::Total),
    row(Requests, "http.server.duration rpc.server.duration").purpose(Purpose::Served).scale(1e-3),
    row(Requests, MESH).when("reporter", "destination").purpose(Purpose::Served),
    row(Requests, SPAN_METRICS).when("span.kind span_kind", "SPAN_KIND_SERVER SPAN_KIND_CONSUMER").purpose(Purpose::Served),
    row(Requests, MESH).purpose(Purpose::Calls),
    row(Requests, SPAN_METRICS).purpose(Purpose::Calls),
    row(
        Requests,
        "http.client.request.duration http.client.requests rpc.client.call.duration grpc.client.attempt.duration
        grpc_client_handled_total grpc_client_handling_seconds db.client.operation.duration
        messaging.client.operation.duration messaging.publish.duration",
    )
    .purpose(Purpose::Calls),
    row(Requests, "http.client.duration rpc.client.duration").purpose(Purpose::Calls).scale(1e-3),
    row(Latency, "probe_duration_seconds").probed(),
    // Whether it is there.
    row(Availability, "probe_success").falls().probed(),
    row(
        Availability,
        "up pg_up redis_up mysql_up mongodb_up memcached_up nginx_up haproxy_up haproxy_backend_up
        rabbitmq_up elasticsearch_cluster_health_up pgbouncer_up apache_up phpfpm_up consul_up etcd_server_has_leader
        k8s.deployment.available k8s.statefulset.ready_pods k8s.daemonset.ready_nodes k8s.node.condition_ready
        k8s.deployment.pod.available k8s.statefulset.pod.ready kube_deployment_status_replicas_available
        kube_statefulset_status_replicas_ready kube_daemonset_status_number_ready",
    )
    .falls(),
    row(Availability, "kube_node_status_condition").when("condition", "Ready").when("status", "true").falls(),
    row(
        Availability,
        "k8s.deployment.desired k8s.statefulset.desired_pods k8s.daemonset.desired_scheduled_nodes
        k8s.deployment.pod.desired k8s.statefulset.pod.desired kube_deployment_spec_replicas kube_statefulset_replicas
        kube_daemonset_status_desired_number_scheduled",
    )
    .form(Form::Limit),
    row(Restarts, "k8s.container.restarts k8s.container.restart.count kube_pod_container_status_restarts_total container.restarts")
        .form(Form::Total),
    // Processors, in cores.
    row(
        Cpu,
        "k8s.pod.cpu.usage k8s.pod.cpu.utilization k8s.pod.cpu.time container.cpu.usage container.cpu.time
        container_cpu_usage_seconds_total k8s.node.cpu.usage process.cpu.time process_cpu_seconds_total",
    ),
    row(
        Cpu,
        "k8s.pod.cpu_limit_utilization k8s.container.cpu_limit_utilization process.cpu.utilization process_cpu_usage
        jvm.cpu.recent_utilization",
    )
    .form(Form::Share),
    row(Cpu, "system.cpu.utilization system.cpu.time node_cpu_seconds_total").when(STATE, "idle").falls().of_the_host(),
    row(
        Cpu,
        "container_cpu_cfs_throttled_seconds_total container_cpu_cfs_throttled_periods_total jvm.cpu.time
        nodejs.eventloop.utilization process.runtime.cpython.cpu.utilization system.cpu.load_average.1m node_load1",
    )
    .purpose(Purpose::Evidence),
    // Memory, in bytes.
    row(
        Memory,
        "process.memory.usage process_resident_memory_bytes k8s.pod.memory.working_set k8s.pod.memory.usage
        k8s.pod.memory.rss container.memory.working_set container.memory.usage container.memory.usage.total
        container.memory.rss container_memory_working_set_bytes k8s.node.memory.working_set
        dotnet.process.memory.working_set jvm.memory.used_after_last_gc go.memory.used redis_memory_used_bytes
        redis.memory.used",
    ),
    row(
        Memory,
        "k8s.pod.memory_limit_utilization k8s.container.memory_limit_utilization process.memory.utilization
        container.memory.utilization",
    )
    .form(Form::Share),
    row(Memory, "node_memory_MemAvailable_bytes k8s.node.memory.available k8s.pod.memory.available").falls(),
    row(Memory, "system.linux.memory.available").falls().of_the_host(),
    row(Memory, "system.memory.usage").when(STATE, "used").of_the_host(),
    row(Memory, "system.memory.utilization").when(STATE, "used").form(Form::Share).of_the_host(),
    row(
        Memory,
        "jvm.memory.used process.runtime.jvm.memory.usage go_memstats_heap_inuse_bytes nodejs_heap_size_used_bytes
        v8js.memory.heap.used",
    )
    .purpose(Purpose::Evidence),
    // Disks, in bytes.
    row(Disk, "system.filesystem.utilization").form(Form::Share),
    row(Disk, "system.filesystem.usage").when(STATE, "free").falls(),
    row(
        Disk,
        "node_filesystem_avail_bytes kubelet_volume_stats_available_bytes k8s.volume.available
        k8s.node.filesystem.available",
    )
    .falls(),
    row(Disk, "system.disk.io_time node_disk_io_time_seconds_total container_fs_writes_bytes_total").purpose(Purpose::Evidence),
    // Connections.
    row(Connections, POOLS).when(STATE, "idle").purpose(Purpose::Evidence).falls(),
    row(Connections, POOLS),
    row(
        Connections,
        "postgresql.backends pg_stat_database_numbackends pg_stat_activity_count hikaricp_connections_active
        mysql_global_status_threads_connected redis_connected_clients redis.clients.connected go_sql_in_use_connections
        memcached_current_connections nginx_connections_active",
    ),
    row(
        Connections,
        "db.client.connection.max db.client.connections.max postgresql.connection.max pg_settings_max_connections
        hikaricp_connections_max mysql_global_variables_max_connections redis_config_maxclients",
    )
    .form(Form::Limit),
    // Work that waits.
    row(
        Queue,
        "kafka_consumergroup_lag kafka_consumergroup_lag_sum kafka.consumer_group.lag kafka.consumer_group.lag_sum
        rabbitmq_queue_messages_ready rabbitmq.message.current db.client.connection.pending_requests
        db.client.connections.pending_requests hikaricp_connections_pending",
    ),
    row(
        Handles,
        "go.goroutine.count go_goroutines process.runtime.go.goroutines jvm.thread.count jvm_threads_live_threads
        jvm_threads_current process.runtime.jvm.threads.count process.thread.count process.threads
        dotnet.thread_pool.thread.count process.unix.file_descriptor.count process.open_file_descriptor.count
        process.open_file_descriptors process_open_fds process_files_open_files process.windows.handle.count",
    ),
    row(
        Traffic,
        "k8s.pod.network.io container.network.io system.network.io container_network_receive_bytes_total
        container_network_transmit_bytes_total node_network_receive_bytes_total node_network_transmit_bytes_total",
    )
    .purpose(Purpose::Evidence),
    row(
        Network,
        "k8s.pod.network.errors container_network_receive_packets_dropped_total
        container_network_transmit_packets_dropped_total node_netstat_Tcp_RetransSegs",
    )
    .form(Form::Total)
    .purpose(Purpose::Evidence),
    row(Nothing, "ALERTS ALERTS_FOR_STATE").purpose(Purpose::Evidence),
    // Running totals that come as gauges.
    row(
        Unknown,
        "k8s.pod.memory.page_faults k8s.pod.memory.major_page_faults container.memory.page_faults
        container.memory.major_page_faults k8s.node.memory.page_faults k8s.node.memory.major_page_faults
        node_vmstat_pgfault node_vmstat_pgmajfault node_vmstat_oom_kill",
    )
    .form(Form::Total)
    .purpose(Purpose::Evidence),
];

/// How the other names of each source begin, as Prometheus spells them. They are evidence, and never a fault.
pub const FAMILIES: [(&str, Means); 2] = [
    (
        "pg_settings_ pg_exporter_ pg_scrape_ redis_exporter_ redis_config_ mysql_exporter_ mysql_global_variables_
        node_scrape_ node_time node_boot_time promhttp_ scrape_ otel_ target_info process_start_time process_max_
        process_uptime go_info go_memstats_last_gc_time system_memory_ system_swap_ node_memory_ node_vmstat_
        node_netstat_ node_sockstat_",
        Nothing,
    ),
    (
        "go_ jvm_ process_ python_ cpython_ nodejs_ v8js_ dotnet_ aspnetcore_ kestrel_ erlang_ beam_ ruby_ php_ phpfpm_
        runtime_ tomcat_ jetty_ executor_ hikaricp_ logback_ system_ node_ kube_ kubelet_ machine_
        http_server_active_ http_server_request_size http_server_request_body_ http_server_response_ http_client_
        rpc_server_request rpc_server_response rpc_client_ grpc_server_ grpc_client_ db_client_ dns_lookup_ probe_
        pg_ postgresql_ pgbouncer_ redis_ mysql_ mongodb_ memcached_ elasticsearch_ rabbitmq_ kafka_ nats_ gnatsd_
        etcd_ nginx_ haproxy_ apache_ envoy_ traefik_ caddy_ prometheus_ otelcol_",
        Unknown,
    ),
];

/// These are evidence too, but of a workload's own resources and requests, so their words say what they show.
pub const OF_WORKLOADS: &str = "container_ k8s_ istio_";
