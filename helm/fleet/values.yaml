# docs/deploy.md explains both modes, and docs/security.md what each right allows.

image:
  # One image for the driver, Ray's nodes and Fleet's containers in synthesis Pods.
  repository: fleet-reconciler
  # By default the chart's appVersion.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets. Synthesis Pods use them too.
  pullSecrets: []

# Drivers. One leads, and the others stand by.
replicas: 2

compositions:
  enabled: true
  # exec runs synthesizers' commands beside the shards, with Fleet's credentials.
  runner: pod
  # Where synthesis Pods run; by default the release's namespace. It must exist.
  synthesisNamespace: ""
  # Hold a synthesis that removes too much, until `fleet rollout approve`.
  deletionBrake: true
  # The name of a ServiceAccount in each tenant's namespace, as which inputs are read and resources written.
  # Fleet then keeps only `get`, `list` and `watch` of rbac.apply, unless there are customControllers.
  impersonate: ""

flux:
  enabled: false
  # Where Flux's Deployments are. It must exist.
  namespace: cozy-fluxcd
  webhook:
    enabled: true
    # Let cert-manager issue and renew the certificate. Otherwise Helm makes one, valid for ten years.
    certManager: false

rivven:
  enabled: false

# Your own, as module:attribute. They must be in the image, and have their rights in rbac.apply.
customControllers: []

notify:
  # A Secret in the release's namespace with the URL of a Slack webhook, which is then told of halted rollouts,
  # held deletions and lost clusters. The drivers read it when they start.
  secret: ""
  key: url

# Any other flags of `fleet run`, without the dashes: {shards: 4, concurrency-limit: 50, fail-open: true}.
flags:
  log-format: json

rbac:
  create: true
  # What synthesizers may read as input and create as output, in the whole cluster, as a ClusterRole's rules.
  # THE DEFAULT IS EVERYTHING, so whoever may write a Synthesizer administers the cluster.
  # It is granted only with compositions or customControllers.
  apply:
    - apiGroups: ["*"]
      resources: ["*"]
      verbs: ["*"]
  # Who else gets Fleet's rights, such as the service account of an existing Ray cluster's workers.
  extraSubjects: []

serviceAccount:
  annotations: {}

crds:
  # They outlive an uninstall. One that something else installed, such as Eno, is left as it is.
  install: true

ray:
  # Run the shards on a Ray cluster, not as processes in the leader's Pod.
  enabled: false
  # HOST:PORT of an existing cluster's head. Without it the chart makes a RayCluster, which needs KubeRay.
  address: ""
  # A Secret with the key auth_token. Needed with `address`; otherwise KubeRay makes one.
  # For the chart's own RayCluster, naming one takes KubeRay 1.6.
  tokenSecret: ""
  # The version of Ray in the image.
  version: 2.61.0
  head:
    resources:
      requests: {cpu: 250m, memory: 1Gi}
      limits: {memory: 2Gi}
  workers:
    min: 2
    max: 32
    # A worker takes two shards for each CPU.
    resources:
      requests: {cpu: "1", memory: 1Gi}
      limits: {memory: 2Gi}

# Of a driver and its coordinator. Without Ray the shards share them too, and `--shards auto` stays within the limits.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 2Gi}

podDisruptionBudget:
  enabled: true

flowSchema:
  # Sends Lease requests to the priority level of leader elections, so that they never queue behind applies.
  enabled: true

networkPolicy:
  enabled: true
  # Peers that may reach /metrics, /healthz and /readyz. Empty is anyone.
  metricsFrom: []
  # Egress rules for synthesis Pods, which otherwise reach only their shard. [{}] allows everything.
  synthesisEgress: []
  # Peers that are the nodes of the cluster at ray.address.
  rayNodes: []

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # For both, if your Prometheus selects by label.
  labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard: false

# The rest applies to the drivers and to Ray's nodes alike.
podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
env: []
volumes: []
volumeMounts: []
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
