# Deployments of the installed package, for a process worker. See docs/deployment.md.
#
#   STREAMICA_INPUT          the folder or URL of the recordings
#   STREAMICA_OUTPUT         the folder or URL of their results
#   DASK_SCHEDULER_ADDRESS   a Dask cluster; without it, runs use the worker's own cores
name: streamica
build: []
push: []
pull: []

deployments:
  - name: on-demand
    description: Separate one recording.
    entrypoint: streamica_flows.recording.separate_recording
    work_pool:
      name: streamica
    parameters:
      scheduler: "{{ $DASK_SCHEDULER_ADDRESS }}"

  - name: nightly
    description: Separate the recordings that are new or have changed.
    entrypoint: streamica_flows.archive.separate_archive
    work_pool:
      name: streamica
    parameters:
      input_dir: "{{ $STREAMICA_INPUT }}"
      output_dir: "{{ $STREAMICA_OUTPUT }}"
      scheduler: "{{ $DASK_SCHEDULER_ADDRESS }}"
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    # A run that is due while the last one still works is dropped. The next one catches up.
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
