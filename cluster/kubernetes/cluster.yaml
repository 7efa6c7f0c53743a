# Needs the Dask operator. Set the image in this file and in fit.yaml, then apply both.
# The claim `dprox-data` must exist, be ReadWriteMany, and hold the store.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: dprox
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      containers:
        - name: scheduler
          image: dprox:0.2.0
          args: [dask, scheduler]
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          resources:
            requests: {cpu: "1", memory: 2Gi}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: dprox
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 4
    spec:
      automountServiceAccountToken: false
      containers:
        - name: worker
          image: dprox:0.2.0
          # Threads and the memory limit follow the pod's limits.
          args: [dask, worker, --name, $(DASK_WORKER_NAME), --local-directory, /scratch]
          resources:
            limits: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /data, readOnly: true}
            - {name: scratch, mountPath: /scratch}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: dprox-data}
        - name: scratch
          emptyDir: {}
---
# Dask runs whatever it is sent, so only its own pods, the fit and the operator may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dprox
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: dprox}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: dprox}
        - podSelector:
            matchLabels: {app.kubernetes.io/name: dprox-fit}
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
