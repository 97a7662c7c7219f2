---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rivvenclusters.rivven.hupe1980.github.io
spec:
  group: rivven.hupe1980.github.io
  names:
    kind: RivvenCluster
    listKind: RivvenClusterList
    plural: rivvenclusters
    singular: rivvencluster
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Replicas
      jsonPath: .status.replicas
      type: integer
    - name: Ready
      jsonPath: .status.readyReplicas
      type: integer
    - name: Phase
      jsonPath: .status.phase
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: A set of Rivven brokers.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
          status:
            type: object
            properties:
              phase:
                type: string
              replicas:
                type: integer
                format: int64
              readyReplicas:
                type: integer
                format: int64
              updatedReplicas:
                type: integer
                format: int64
              observedGeneration:
                type: integer
                format: int64
              conditions:
                type: array
                items:
                  type: object
                  description: One aspect of an object's state.
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                      enum:
                      - 'False'
                      - 'True'
                      - Unknown
                    reason:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      type: integer
                      format: int64
                    lastTransitionTime:
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
              brokerEndpoints:
                type: array
                items:
                  type: string
              leader:
                type: string
              lastUpdated:
                type: string
                format: date-time
              message:
                type: string
