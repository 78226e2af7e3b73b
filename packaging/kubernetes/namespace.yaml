# Sandboxes get a namespace of their own. Put nothing else in it but the canary pods and a pull
# secret: whoever can make a pod there can use all that it holds.
apiVersion: v1
kind: Namespace
metadata:
  name: cordon-sandboxes
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# What all servers together may hold. Each pod asks for its profile's memory and 32 MiB more.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: cordon
  namespace: cordon-sandboxes
spec:
  hard:
    pods: "102" # with the two canary pods
    requests.memory: 64Gi
    persistentvolumeclaims: "100"
    requests.storage: 100Gi
