apiVersion: v1
kind: Namespace
metadata:
  name: streamica
---
# A Dask scheduler runs the code of whoever reaches it. Only this namespace and the operator may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-outsiders
  namespace: streamica
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: dask-operator
---
# Recordings and results, at the same path in every pod. Not needed if both are on S3.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: data
  namespace: streamica
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Ti
---
# The Prefect server's concurrency leases. In an update its old pod and its new one both mount it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: prefect-home
  namespace: streamica
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 1Gi
