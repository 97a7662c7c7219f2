---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: compositions.eno.azure.io
spec:
  group: eno.azure.io
  names:
    kind: Composition
    listKind: CompositionList
    plural: compositions
    singular: composition
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Synthesizer
      jsonPath: .spec.synthesizer.name
      type: string
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Status
      jsonPath: .status.simplified.status
      type: string
    - name: Paused
      jsonPath: .metadata.annotations.fleet\.reconciler/paused
      type: string
    - name: Message
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      type: string
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: Runs a synthesizer with inputs, and keeps the resources that
          it prints in place.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: A synthesizer and what it is run with.
            properties:
              synthesizer:
                type: object
                properties:
                  name:
                    type: string
                    description: The Synthesizer's name.
                  labelSelector:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: 'Accepted, but selects nothing: give a name.'
                    x-kubernetes-map-type: atomic
                description: The program that produces the resources.
                x-kubernetes-validations:
                - rule: has(self.name) || has(self.labelSelector)
                  message: needs a name or a labelSelector
              bindings:
                type: array
                items:
                  type: object
                  description: Gives one of the synthesizer's refs an object.
                  properties:
                    key:
                      type: string
                      description: The key of the ref.
                    resource:
                      type: object
                      properties:
                        name:
                          type: string
                          description: The object's name.
                        namespace:
                          type: string
                          description: By default the composition's own.
                      required:
                      - name
                      description: An object of the ref's kind.
                  required:
                  - key
                  - resource
                description: The synthesizer's inputs.
              synthesisEnv:
                type: array
                items:
                  type: object
                  description: A variable in the synthesizer's environment.
                  properties:
                    name:
                      type: string
                      description: The variable's name.
                      maxLength: 100
                    value:
                      type: string
                  required:
                  - name
                description: The synthesizer's environment.
                maxItems: 500
              dependsOn:
                type: array
                items:
                  type: object
                  description: Another composition.
                  properties:
                    name:
                      type: string
                    namespace:
                      type: string
                      description: By default this composition's own.
                description: What must be ready before this is synthesized, and outlives
                  it.
                maxItems: 50
          status:
            type: object
            description: What Fleet has done with the composition.
            properties:
              simplified:
                type: object
                description: The state in one word, and the first error.
                properties:
                  status:
                    type: string
                  error:
                    type: string
              inFlightSynthesis:
                type: object
                description: The run that is under way, or failed.
                properties:
                  uuid:
                    type: string
                  observedCompositionGeneration:
                    type: integer
                    format: int64
                  observedSynthesizerGeneration:
                    type: integer
                    format: int64
                  initialized:
                    type: string
                    format: date-time
                    description: When it was dispatched.
                  synthesized:
                    type: string
                    format: date-time
                    description: When its output was stored.
                  reconciled:
                    type: string
                    format: date-time
                    description: When all its resources had been written.
                  ready:
                    type: string
                    format: date-time
                    description: When the last of its resources became ready.
                  canceled:
                    type: string
                    format: date-time
                    description: When it failed or was given up.
                  attempts:
                    type: integer
                    format: int64
                    description: Runs since the last success, this one included.
                  deferred:
                    type: boolean
                    description: Whether it was subject to the rollout cooldown.
                  resourceSlices:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                    description: Where its output is stored.
                  results:
                    type: array
                    items:
                      type: object
                      description: A message from the synthesizer, or about its run.
                      properties:
                        message:
                          type: string
                        severity:
                          type: string
                          description: error, warning or info.
                        tags:
                          type: object
                          additionalProperties:
                            type: string
                  inputRevisions:
                    type: array
                    items:
                      type: object
                      description: The version of one input, and what its annotations
                        say.
                      properties:
                        key:
                          type: string
                        resourceVersion:
                          type: string
                        revision:
                          type: integer
                          format: int64
                        synthesizerGeneration:
                          type: integer
                          format: int64
                        compositionGeneration:
                          type: integer
                          format: int64
                        ignoreSideEffects:
                          type: boolean
                    description: The inputs that it saw.
              currentSynthesis:
                type: object
                description: The run whose output is being applied.
                properties:
                  uuid:
                    type: string
                  observedCompositionGeneration:
                    type: integer
                    format: int64
                  observedSynthesizerGeneration:
                    type: integer
                    format: int64
                  initialized:
                    type: string
                    format: date-time
                    description: When it was dispatched.
                  synthesized:
                    type: string
                    format: date-time
                    description: When its output was stored.
                  reconciled:
                    type: string
                    format: date-time
                    description: When all its resources had been written.
                  ready:
                    type: string
                    format: date-time
                    description: When the last of its resources became ready.
                  canceled:
                    type: string
                    format: date-time
                    description: When it failed or was given up.
                  attempts:
                    type: integer
                    format: int64
                    description: Runs since the last success, this one included.
                  deferred:
                    type: boolean
                    description: Whether it was subject to the rollout cooldown.
                  resourceSlices:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                    description: Where its output is stored.
                  results:
                    type: array
                    items:
                      type: object
                      description: A message from the synthesizer, or about its run.
                      properties:
                        message:
                          type: string
                        severity:
                          type: string
                          description: error, warning or info.
                        tags:
                          type: object
                          additionalProperties:
                            type: string
                  inputRevisions:
                    type: array
                    items:
                      type: object
                      description: The version of one input, and what its annotations
                        say.
                      properties:
                        key:
                          type: string
                        resourceVersion:
                          type: string
                        revision:
                          type: integer
                          format: int64
                        synthesizerGeneration:
                          type: integer
                          format: int64
                        compositionGeneration:
                          type: integer
                          format: int64
                        ignoreSideEffects:
                          type: boolean
                    description: The inputs that it saw.
              previousSynthesis:
                type: object
                description: The run before the current one.
                properties:
                  uuid:
                    type: string
                  observedCompositionGeneration:
                    type: integer
                    format: int64
                  observedSynthesizerGeneration:
                    type: integer
                    format: int64
                  initialized:
                    type: string
                    format: date-time
                    description: When it was dispatched.
                  synthesized:
                    type: string
                    format: date-time
                    description: When its output was stored.
                  reconciled:
                    type: string
                    format: date-time
                    description: When all its resources had been written.
                  ready:
                    type: string
                    format: date-time
                    description: When the last of its resources became ready.
                  canceled:
                    type: string
                    format: date-time
                    description: When it failed or was given up.
                  attempts:
                    type: integer
                    format: int64
                    description: Runs since the last success, this one included.
                  deferred:
                    type: boolean
                    description: Whether it was subject to the rollout cooldown.
                  resourceSlices:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                    description: Where its output is stored.
                  results:
                    type: array
                    items:
                      type: object
                      description: A message from the synthesizer, or about its run.
                      properties:
                        message:
                          type: string
                        severity:
                          type: string
                          description: error, warning or info.
                        tags:
                          type: object
                          additionalProperties:
                            type: string
                  inputRevisions:
                    type: array
                    items:
                      type: object
                      description: The version of one input, and what its annotations
                        say.
                      properties:
                        key:
                          type: string
                        resourceVersion:
                          type: string
                        revision:
                          type: integer
                          format: int64
                        synthesizerGeneration:
                          type: integer
                          format: int64
                        compositionGeneration:
                          type: integer
                          format: int64
                        ignoreSideEffects:
                          type: boolean
                    description: The inputs that it saw.
              inputRevisions:
                type: array
                items:
                  type: object
                  description: The version of one input, and what its annotations
                    say.
                  properties:
                    key:
                      type: string
                    resourceVersion:
                      type: string
                    revision:
                      type: integer
                      format: int64
                    synthesizerGeneration:
                      type: integer
                      format: int64
                    compositionGeneration:
                      type: integer
                      format: int64
                    ignoreSideEffects:
                      type: boolean
                description: The inputs as they are now.
              dependencyStatus:
                type: object
                description: Which compositions hold back this one's synthesis or
                  deletion.
                properties:
                  blocked:
                    type: boolean
                  reason:
                    type: string
                  blockedBy:
                    type: array
                    items:
                      type: object
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                        reason:
                          type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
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
                description: The Ready condition, for `kubectl wait`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourceslices.eno.azure.io
spec:
  group: eno.azure.io
  names:
    kind: ResourceSlice
    listKind: ResourceSliceList
    plural: resourceslices
    singular: resourceslice
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: A part of one synthesis's output, and the state of each resource
          in it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              synthesisUUID:
                type: string
              resources:
                type: array
                items:
                  type: object
                  properties:
                    manifest:
                      type: string
                      description: The resource, as JSON.
                    deleted:
                      type: boolean
                      description: The resource has left the output and is to be removed.
          status:
            type: object
            properties:
              resources:
                type: array
                items:
                  type: object
                  properties:
                    reconciled:
                      type: boolean
                    ready:
                      type: string
                      format: date-time
                    deleted:
                      type: boolean
                    reconciliationError:
                      type: string
                description: One entry for each of spec.resources.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: symphonies.eno.azure.io
spec:
  group: eno.azure.io
  names:
    kind: Symphony
    listKind: SymphonyList
    plural: symphonies
    singular: symphony
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Age
      jsonPath: .metadata.creationTimestamp
      type: date
    - name: Status
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      type: string
    - name: Paused
      jsonPath: .metadata.annotations.fleet\.reconciler/paused
      type: string
    - name: Message
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      type: string
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: Keeps one composition for each of its variations.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: The compositions to keep, and what they share.
            properties:
              variations:
                type: array
                items:
                  type: object
                  description: One composition of the symphony.
                  properties:
                    synthesizer:
                      type: object
                      properties:
                        name:
                          type: string
                          description: The Synthesizer's name.
                        labelSelector:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: 'Accepted, but selects nothing: give a name.'
                          x-kubernetes-map-type: atomic
                      description: The program that produces the resources.
                      x-kubernetes-validations:
                      - rule: has(self.name) || has(self.labelSelector)
                        message: needs a name or a labelSelector
                    labels:
                      type: object
                      additionalProperties:
                        type: string
                      description: For the composition. An empty value removes the
                        key.
                    annotations:
                      type: object
                      additionalProperties:
                        type: string
                      description: For the composition. An empty value removes the
                        key.
                    bindings:
                      type: array
                      items:
                        type: object
                        description: Gives one of the synthesizer's refs an object.
                        properties:
                          key:
                            type: string
                            description: The key of the ref.
                          resource:
                            type: object
                            properties:
                              name:
                                type: string
                                description: The object's name.
                              namespace:
                                type: string
                                description: By default the composition's own.
                            required:
                            - name
                            description: An object of the ref's kind.
                        required:
                        - key
                        - resource
                      description: Replace the symphony's, by key.
                    synthesisEnv:
                      type: array
                      items:
                        type: object
                        description: A variable in the synthesizer's environment.
                        properties:
                          name:
                            type: string
                            description: The variable's name.
                            maxLength: 100
                          value:
                            type: string
                        required:
                        - name
                      description: Wins over the symphony's, by name.
                      maxItems: 25
                    dependsOn:
                      type: array
                      items:
                        type: object
                        properties:
                          synthesizer:
                            type: string
                            description: The synthesizer of another variation.
                      description: What must be ready first.
                      maxItems: 50
                    optional:
                      type: boolean
                      description: The symphony's status does not wait for it.
              bindings:
                type: array
                items:
                  type: object
                  description: Gives one of the synthesizer's refs an object.
                  properties:
                    key:
                      type: string
                      description: The key of the ref.
                    resource:
                      type: object
                      properties:
                        name:
                          type: string
                          description: The object's name.
                        namespace:
                          type: string
                          description: By default the composition's own.
                      required:
                      - name
                      description: An object of the ref's kind.
                  required:
                  - key
                  - resource
                description: Inputs for every variation.
              synthesisEnv:
                type: array
                items:
                  type: object
                  description: A variable in the synthesizer's environment.
                  properties:
                    name:
                      type: string
                      description: The variable's name.
                      maxLength: 100
                    value:
                      type: string
                  required:
                  - name
                description: Environment for every variation.
                maxItems: 50
          status:
            type: object
            description: The times by which every variation that is not optional had
              come so far.
            properties:
              observedGeneration:
                type: integer
                format: int64
              synthesized:
                type: string
                format: date-time
              reconciled:
                type: string
                format: date-time
              ready:
                type: string
                format: date-time
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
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
                description: The Ready condition, for `kubectl wait`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: synthesizers.eno.azure.io
spec:
  group: eno.azure.io
  names:
    kind: Synthesizer
    listKind: SynthesizerList
    plural: synthesizers
    singular: synthesizer
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Image
      jsonPath: .spec.image
      type: string
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: A program that turns a composition's inputs into resources.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: A program and its inputs.
            properties:
              image:
                type: string
                description: A container image, or python://package.module:function.
              command:
                type: array
                items:
                  type: string
                description: The program and its arguments.
                default:
                - synthesize
              refs:
                type: array
                items:
                  type: object
                  description: An input that the program takes.
                  properties:
                    key:
                      type: string
                      description: What bindings and the program call this input.
                    resource:
                      type: object
                      properties:
                        group:
                          type: string
                        version:
                          type: string
                        kind:
                          type: string
                          description: The input's kind.
                        name:
                          type: string
                          description: Names one object for every composition that
                            does not bind the key.
                        namespace:
                          type: string
                      required:
                      - kind
                      description: What the input is.
                    defer:
                      type: boolean
                      description: Changes to this input wait for the rollout cooldown.
                    optional:
                      type: boolean
                      description: The program can run without it.
                      default: false
                  required:
                  - key
                  - resource
              podOverrides:
                type: object
                description: Settings for the Pod that runs a synthesis.
                properties:
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                  annotations:
                    type: object
                    additionalProperties:
                      type: string
                  resources:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: As in a container's spec.
                  affinity:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: As in a Pod's spec.
              execTimeout:
                type: string
                description: Has no effect; see --synthesis-timeout.
                default: 10s
              podTimeout:
                type: string
                description: Has no effect; see --synthesis-timeout.
                default: 2m
            x-kubernetes-validations:
            - rule: duration(self.execTimeout) <= duration(self.podTimeout)
              message: execTimeout cannot be longer than podTimeout
          status:
            type: object
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: packages.fleet.reconciler
spec:
  group: fleet.reconciler
  names:
    kind: Package
    listKind: PackageList
    plural: packages
    singular: package
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Revision
      jsonPath: .status.revision
      type: string
    - name: Status
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      type: string
    - name: Error
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      type: string
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: Manifests, a chart or a folder that compositions name as their
          synthesizer.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: Either resources or a source. ${...} in resources and values
              is CEL.
            properties:
              resources:
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
                description: Manifests.
              source:
                type: object
                description: One of helm, git and oci.
                properties:
                  helm:
                    type: object
                    description: A chart in a repository.
                    properties:
                      secret:
                        type: string
                        description: The name of a Secret with credentials, in Fleet's
                          namespace.
                      interval:
                        type: string
                        description: How often to look for a new revision.
                        default: 5m
                      repository:
                        type: string
                        description: An https://, http:// or oci:// URL.
                      chart:
                        type: string
                        description: The chart's name.
                      version:
                        type: string
                        description: Exact, or a range such as 6.x. By default the
                          newest.
                      insecure:
                        type: boolean
                        description: Reach an OCI registry over plain HTTP.
                    required:
                    - repository
                    - chart
                  git:
                    type: object
                    description: A folder in a Git repository.
                    properties:
                      secret:
                        type: string
                        description: The name of a Secret with credentials, in Fleet's
                          namespace.
                      interval:
                        type: string
                        description: How often to look for a new revision.
                        default: 5m
                      url:
                        type: string
                        description: An https://, http:// or ssh:// URL, or USER@HOST:PATH.
                      ref:
                        type: string
                        description: A branch, a tag or a whole commit id. By default
                          the main branch.
                      path:
                        type: string
                        description: A folder with a chart, a kustomization or manifests.
                          By default the root.
                    required:
                    - url
                  oci:
                    type: object
                    description: A folder in an artifact, as `flux push artifact`
                      makes it.
                    properties:
                      secret:
                        type: string
                        description: The name of a Secret with credentials, in Fleet's
                          namespace.
                      interval:
                        type: string
                        description: How often to look for a new revision.
                        default: 5m
                      url:
                        type: string
                        description: oci://HOST/REPOSITORY
                      ref:
                        type: string
                        description: A tag or a digest. By default latest.
                      path:
                        type: string
                        description: A folder with a chart, a kustomization or manifests.
                          By default the root.
                      insecure:
                        type: boolean
                        description: Reach an OCI registry over plain HTTP.
                    required:
                    - url
              refs:
                type: array
                items:
                  type: object
                  description: An input that the program takes.
                  properties:
                    key:
                      type: string
                      description: What bindings and the program call this input.
                    resource:
                      type: object
                      properties:
                        group:
                          type: string
                        version:
                          type: string
                        kind:
                          type: string
                          description: The input's kind.
                        name:
                          type: string
                          description: Names one object for every composition that
                            does not bind the key.
                        namespace:
                          type: string
                      required:
                      - kind
                      description: What the input is.
                    defer:
                      type: boolean
                      description: Changes to this input wait for the rollout cooldown.
                    optional:
                      type: boolean
                      description: The program can run without it.
                      default: false
                  required:
                  - key
                  - resource
              values:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: For a chart.
              valuesFrom:
                type: array
                items:
                  type: string
                description: Keys of refs whose entry values.yaml is merged over values,
                  in order.
              allowedValues:
                type: array
                items:
                  type: string
                description: The paths that a tenant's input in valuesFrom may set,
                  such as ingress.host.
              upgradeCRDs:
                type: boolean
                description: Keep the CRDs of a chart's crds folder up to date.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
              revision:
                type: string
                description: What the Synthesizer is pinned to.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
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
                description: The Ready condition, for `kubectl wait`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: compositionsets.fleet.reconciler
spec:
  group: fleet.reconciler
  names:
    kind: CompositionSet
    listKind: CompositionSetList
    plural: compositionsets
    singular: compositionset
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Members
      jsonPath: .status.members
      type: integer
    - name: Ready
      jsonPath: .status.ready
      type: integer
    - name: Updated
      jsonPath: .status.updated
      type: integer
    - name: Status
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      type: string
    - name: Error
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      type: string
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: Keeps one composition for each selected namespace or cluster,
          or each item of a list.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: Who the members are, and what each gets. With several sources,
              they are every combination.
            properties:
              namespaces:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: A label selector. An absent one selects nothing, and
                  {} everything.
              clusters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The same, of TargetClusters.
              list:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                description: Objects, each with a name.
              template:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: The metadata and the spec of a Composition. ${...} is
                  CEL.
              prune:
                type: boolean
                description: Deleting the set deletes its compositions.
            required:
            - template
          status:
            type: object
            description: How many members there are, by their health.
            properties:
              observedGeneration:
                type: integer
                format: int64
              members:
                type: integer
                format: int64
              ready:
                type: integer
                format: int64
              progressing:
                type: integer
                format: int64
              degraded:
                type: integer
                format: int64
              leaving:
                type: integer
                format: int64
                description: Those that the set no longer selects, and that are still
                  there.
              updated:
                type: integer
                format: int64
                description: Those that the newest template has reached.
              failed:
                type: integer
                format: int64
                description: Those whose composition cannot be made or changed.
              failures:
                type: array
                items:
                  type: string
                description: The first few of those, and why.
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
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
                description: The Ready condition, for `kubectl wait`.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: targetclusters.fleet.reconciler
spec:
  group: fleet.reconciler
  names:
    kind: TargetCluster
    listKind: TargetClusterList
    plural: targetclusters
    singular: targetcluster
  scope: Cluster
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Status
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
      type: string
    - name: Version
      jsonPath: .status.version
      type: string
    - name: Error
      jsonPath: .status.conditions[?(@.type=="Ready")].message
      type: string
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        description: A cluster that compositions can send their resources to.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            description: How to reach the cluster, and who may use it.
            properties:
              secret:
                type: object
                properties:
                  name:
                    type: string
                    description: It holds a kubeconfig, or Argo CD's server and config.
                  namespace:
                    type: string
                    description: By default Fleet's own.
                required:
                - name
                description: The credentials.
              tenants:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: A label selector of the namespaces that may use it. An
                  absent one selects none, and {} all.
              spread:
                type: boolean
                description: Every shard talks to it, each for its own tenants.
            required:
            - secret
          status:
            type: object
            description: What Fleet last saw of the cluster.
            properties:
              uid:
                type: string
                description: That of the cluster's kube-system. With another, work
                  stops.
              newUid:
                type: string
                description: That of the cluster that answers now, if it is another.
              version:
                type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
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
                description: The Ready condition, for `kubectl wait`.
