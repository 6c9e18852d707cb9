# From the repository's root:  docker build -f docker/Dockerfile --target cuda -t pbtune:cuda .
ARG BASE=python:3.11-slim-bookworm

# The bare list, so that the gigabytes below are installed again only when a dependency changes.
FROM ${BASE} AS requirements
COPY pyproject.toml /
RUN python -c "import tomllib; p = tomllib.load(open('/pyproject.toml', 'rb'))['project']; \
extras = p['optional-dependencies']; print(*p['dependencies'], *extras['cluster'], *extras['backbones'], sep='\n')" \
    > /requirements.txt

FROM ${BASE} AS installed
# g++ is for resources.compile; KubeRay's probes call wget.
# Without ray_bootstrap_config.yaml, Ray's head asks three clouds' metadata services where it runs.
RUN apt-get update \
 && apt-get install -y --no-install-recommends g++ wget \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --create-home --uid 1000 pbtune \
 && install -d -o pbtune /workspace /artifacts \
 && echo '{}' > /home/pbtune/ray_bootstrap_config.yaml
COPY --from=requirements /requirements.txt /opt/pbtune/
COPY constraints.txt /opt/pbtune/
# TORCH_INDEX names an index of other torch wheels: for CPUs only, which saves gigabytes, or for another CUDA.
ARG TORCH_INDEX=""
RUN cd /opt/pbtune \
 && if [ -n "$TORCH_INDEX" ]; then \
      pip install --no-cache-dir -c constraints.txt --index-url "$TORCH_INDEX" torch torchvision; fi \
 && pip install --no-cache-dir -c constraints.txt -r requirements.txt
COPY . /opt/pbtune
RUN pip install --no-cache-dir --no-deps /opt/pbtune
ENV PBTUNE_DATA=/workspace/data \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/ \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""
WORKDIR /workspace

# The user goes by number, since Kubernetes cannot check runAsNonRoot against a name.
FROM installed AS cpu
USER 1000

# The default torch wheels carry CUDA's libraries; the host gives the driver. GKE mounts it at /usr/local/nvidia.
FROM installed AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=${PATH}:/usr/local/nvidia/bin
USER 1000
