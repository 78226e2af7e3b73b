# A sandbox needs no network: its egress and its ports travel on its exec stream.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
  namespace: cordon-sandboxes
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
# Some network plugins ignore that. So a sandbox that relies on it calls a canary pod, which anyone may
# call. If it hears nothing, while a second canary pod does, then it is its own way out that is closed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: witness
  namespace: cordon-sandboxes
spec:
  podSelector:
    matchLabels: {cordon.role: witness}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: 7421}
        - {protocol: UDP, port: 7421}
  egress:
    - to:
        - podSelector:
            matchLabels: {cordon.role: witness}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: witness
  namespace: cordon-sandboxes
spec:
  replicas: 2
  selector:
    matchLabels: {cordon.role: witness}
  template:
    metadata:
      labels: {cordon.role: witness}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints: # so that their call crosses between nodes, as a sandbox's may
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {cordon.role: witness}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: witness
          image: localhost/cordon-runner:0.1.0
          args: [--witness, $(POD_IP)]
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          readinessProbe:
            tcpSocket: {port: 7421}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {cpu: 500m, memory: 128Mi} # for a burst of execs
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
