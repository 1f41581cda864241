#!/bin/sh
# Create the work pool and the deployments on the server at PREFECT_API_URL, or update them.
set -eu
: "${PREFECT_API_URL:?must be the address of a Prefect server}"
: "${STREAMICA_INPUT:?must be the folder or URL of the recordings}"
: "${STREAMICA_OUTPUT:?must be the folder or URL for the results}"
export DO_NOT_TRACK=1 DASK_SCHEDULER_ADDRESS="${DASK_SCHEDULER_ADDRESS:-}"

prefect --no-prompt work-pool create streamica --type process --overwrite
prefect --no-prompt deploy --all --prefect-file "$(dirname "$0")/prefect.yaml"
