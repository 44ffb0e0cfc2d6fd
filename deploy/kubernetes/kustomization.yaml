# kubectl apply -k deploy/kubernetes. docs/deploying.md has the steps, and the two Secrets to make.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - api.yaml
  - worker.yaml
  - launcher.yaml
images:
  # Build the repository's Dockerfile, push it, and name it here.
  - name: cudaplan
    newName: cudaplan
    newTag: 1.1.0
replacements:
  # The launcher starts workers from its own image.
  - source:
      kind: Deployment
      name: launcher
      fieldPath: spec.template.spec.containers.0.image
    targets:
      - select:
          kind: Deployment
          name: launcher
        fieldPaths:
          - spec.template.spec.containers.0.env.[name=CUDAPLAN_JOBS__KUBERNETES__IMAGE].value
