# Prefect, PostgreSQL and a Dask cluster on one host. See docs/deployment.md.
name: streamica

x-streamica: &streamica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Whatever touches the recordings runs as their owner, and sees them at the same path.
x-with-data: &with-data
  <<: *streamica
  user: ${STREAMICA_USER:?give the UID:GID that owns the recordings}
  working_dir: /tmp
  volumes:
    - ${STREAMICA_INPUT:?give the folder of the recordings}:/data/recordings:ro
    - ${STREAMICA_OUTPUT:?give a folder for the results}:/data/results

x-client: &client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?choose a password}

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      start_period: 1m

  prefect:
    <<: *streamica
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?choose a password}
      PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      # Leases that are kept in memory would crash the running flow when the server restarts.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: database
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    volumes: ["prefect:/home/streamica"]
    networks: [database, prefect]
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      database: {condition: service_healthy}
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as web; web.urlopen("http://127.0.0.1:4200/api/health")
      interval: 5s
      start_period: 2m

  register:
    <<: *streamica
    restart: "no"
    command: /opt/streamica/deploy/register.sh
    environment:
      <<: *client
      STREAMICA_INPUT: /data/recordings
      STREAMICA_OUTPUT: /data/results
      DASK_SCHEDULER_ADDRESS: tcp://scheduler:8786
    networks: [prefect]
    depends_on:
      prefect: {condition: service_healthy}

  worker:
    <<: *with-data
    command: prefect worker start --pool streamica --type process
    environment:
      <<: *client
      HOME: /tmp
      USER: streamica
    networks: [prefect, dask]
    depends_on:
      register: {condition: service_completed_successfully}
      scheduler: {condition: service_started}

  # A scheduler runs the code of whoever reaches it, so none of its ports is published.
  scheduler:
    <<: *streamica
    command: dask scheduler --no-dashboard
    networks: [dask]

  dask-worker:
    <<: *with-data
    command: dask worker tcp://scheduler:8786 --nthreads 2 --memory-limit 4GiB --no-dashboard
    environment:
      HOME: /tmp
      USER: streamica
    networks: [dask]
    depends_on: [scheduler]
    deploy:
      replicas: ${DASK_WORKERS:-2}

networks:
  database: {internal: true}
  prefect: {}
  dask: {}

volumes:
  database: {}
  prefect: {}
