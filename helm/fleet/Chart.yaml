apiVersion: v2
name: fleet
description: A sharded Kubernetes reconciler for clusters with very many tenants
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
