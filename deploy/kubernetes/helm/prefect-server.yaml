# Values for the chart prefect-server.
global:
  prefect:
    image:
      repository: registry.example.org/streamica
      prefectTag: 0.3.0

server:
  basicAuth:
    enabled: true
    existingSecret: prefect-auth
  env:
    - name: PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS
      value: http://localhost:4200
    # Leases that are kept in memory would crash the running flow when the server restarts.
    - name: PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE
      value: prefect.server.concurrency.lease_storage.filesystem
    # They are files in Prefect's home, which the chart would put on an emptyDir.
    - name: PREFECT_HOME
      value: /var/lib/prefect
  extraVolumes:
    - name: leases
      persistentVolumeClaim: {claimName: prefect-home}
  extraVolumeMounts:
    - {name: leases, mountPath: /var/lib/prefect}

# The chart's own PostgreSQL has a published password, and keeps nothing. Bring your own.
postgresql:
  enabled: false
secret:
  create: false
  name: prefect-database
