# Values for the chart prefect-worker. Flow runs are processes in its pod, and drive Dask from there.
worker:
  image:
    repository: registry.example.org/streamica
    prefectTag: 0.3.0
  config:
    type: process
    workPool: streamica
    installPolicy: never
    limit: 4
  apiConfig: selfHostedServer
  selfHostedServerApiConfig:
    apiUrl: http://prefect-server:4200/api
    basicAuth:
      enabled: true
      existingSecret: prefect-auth
  resources:
    requests: {cpu: "1", memory: 2Gi}
    limits: {cpu: "2", memory: 8Gi}
  extraVolumes:
    - name: data
      persistentVolumeClaim: {claimName: data}
  extraVolumeMounts:
    - {name: data, mountPath: /data}

# A process worker asks nothing of Kubernetes.
role:
  create: false
rolebinding:
  create: false
