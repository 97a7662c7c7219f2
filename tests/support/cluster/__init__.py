"""A cluster whose Pods are real containers, each in a network namespace of its own.

Kubernetes' own scheduler and kube-proxy run, with CoreDNS and runc. The kubelet and the network plugin are
stand-ins. `make test-deploy` provides the images, and namespaces that lead nowhere outside.
"""
