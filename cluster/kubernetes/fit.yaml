# The driver. If its pod is lost, Kubernetes starts another, which resumes from the checkpoint.
apiVersion: batch/v1
kind: Job
metadata:
  name: dprox-fit
spec:
  backoffLimit: 10
  template:
    metadata:
      labels: {app.kubernetes.io/name: dprox-fit}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: driver
          image: dprox:0.2.0
          args:
            - dprox
            - fit
            - /data/store
            - --scheduler=tcp://dprox-scheduler:8786
            - --checkpoint=/data/checkpoint
            - --out=/data/model.dprox
          env:
            - {name: DASK_DPROX__WAIT_FOR_WORKERS, value: 30 minutes}
          resources:
            limits: {cpu: "4", memory: 16Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: dprox-data}
