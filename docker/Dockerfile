# From the repository's root:  docker build -f docker/Dockerfile --target cuda -t pbtune:cuda .
FROM python:3.11-slim-bookworm AS base
# g++ is for resources.compile; KubeRay's probes call wget.
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ wget \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 pbtune \
 && install -d -o pbtune /workspace /artifacts
ENV PIP_NO_CACHE_DIR=1 \
    PBTUNE_DATA=/workspace/data \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
# Without this file, Ray's head asks three clouds' metadata services where it runs.
RUN echo '{}' > /home/pbtune/ray_bootstrap_config.yaml
COPY . /opt/pbtune
WORKDIR /workspace

# TORCH_INDEX names an index of CPU-only torch wheels, which saves several gigabytes.
FROM base AS cpu
ARG TORCH_INDEX=""
RUN if [ -n "$TORCH_INDEX" ]; then pip install --index-url "$TORCH_INDEX" 'torch>=2.13,<2.15' torchvision; fi \
 && pip install '/opt/pbtune[cluster,backbones]'
USER pbtune

# The default torch wheels carry CUDA's libraries; the host gives the driver.
FROM base AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
RUN pip install '/opt/pbtune[cluster,backbones]'
USER pbtune
