# One image for the Prefect server, its worker and Dask. Build it from the project's root:
#
#   docker build --file deploy/Dockerfile --tag streamica .
#
# Prefect's Helm charts need the entrypoint of Prefect's own image.
FROM prefecthq/prefect:3.10.0-python3.14

WORKDIR /opt/streamica
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY streamica streamica
COPY flows flows
COPY storage storage
RUN python -m pip install --no-cache-dir --constraint constraints.txt ".[s3]" \
    && useradd --uid 1001 --create-home streamica
COPY deploy/prefect.yaml deploy/register.sh deploy/compile_kernels.py deploy/
RUN python deploy/compile_kernels.py

# The installed package is read-only, so whatever is cached goes to /tmp. Its kernels are copied there.
ENV NUMBA_CACHE_DIR=/tmp/numba \
    MPLCONFIGDIR=/tmp/matplotlib \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/tmp/prefect-ui \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    DO_NOT_TRACK=1

USER 1001
WORKDIR /home/streamica
CMD ["streamica", "--help"]
