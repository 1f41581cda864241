# Creates the work pool and the deployments. It tries again until the server is up.
apiVersion: batch/v1
kind: Job
metadata:
  name: register
  namespace: streamica
spec:
  backoffLimit: 8
  ttlSecondsAfterFinished: 600
  template:
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: register
          image: registry.example.org/streamica:0.3.0
          args: [/opt/streamica/deploy/register.sh]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: STREAMICA_INPUT, value: /data/recordings}
            - {name: STREAMICA_OUTPUT, value: /data/results}
            - {name: DASK_SCHEDULER_ADDRESS, value: "tcp://dask-scheduler:8786"}
            - {name: PREFECT_API_URL, value: "http://prefect-server:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom:
                secretKeyRef: {name: prefect-auth, key: auth-string}
