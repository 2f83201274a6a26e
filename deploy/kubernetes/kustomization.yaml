# The Secret `stoker` is yours to make, and the image yours to push: see docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stoker
resources: [gateway.yaml, postgres.yaml, sglang.yaml]
configMapGenerator:
  - name: stoker
    files: [stoker.yaml]
