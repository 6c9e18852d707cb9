#!/usr/bin/env bash
# Builds the `cpu` image with no registry and no engine, and runs the quickstart in it, as its own user.
# Needs root, buildah, debootstrap and iproute2. IMAGE_CACHE keeps the base, the wheels and the layers for the next run.
set -euo pipefail
cd "$(dirname "$0")/.."
cache=${IMAGE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/pbtune-image}
mkdir -p "$cache/wheels"
export BUILDAH_ISOLATION=chroot
# STORAGE_DRIVER=vfs works where overlay does not, and copies gigabytes at every step.
buildah=(buildah --root "$cache/storage" --runroot "$cache/run" --storage-driver "${STORAGE_DRIVER:-overlay}")
base=localhost/pbtune-base
image=localhost/pbtune:cpu

# Stands in for python:3.11-slim-bookworm: Debian's Python 3.11, with a pip that installs from /wheels.
if ! "${buildah[@]}" inspect --type image $base >/dev/null 2>&1; then
  container=$("${buildah[@]}" from scratch)
  root=$("${buildah[@]}" mount "$container")
  debootstrap --variant=minbase --include=python3-venv,python3-dev bookworm "$root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"}
  chroot "$root" /usr/bin/python3 -m venv /usr/local
  printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$root/etc/pip.conf"
  "${buildah[@]}" config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin "$container"
  "${buildah[@]}" commit --quiet --rm "$container" $base
fi

# This machine's pip fetches them, since it knows this machine's index, certificates and cache.
python3 -m pip download --quiet --dest "$cache/wheels" --python-version 3.11 --only-binary :all: \
  -c constraints.txt '.[cluster,backbones]' setuptools
"${buildah[@]}" build --layers --pull-never --volume "$cache/wheels:/wheels:ro" --build-arg BASE=$base \
  --file docker/Dockerfile --target cpu --tag $image .

container=$("${buildah[@]}" from --pull-never $image)
trap '"${buildah[@]}" rm "$container" >/dev/null' EXIT
# With loopback only: the quickstart downloads nothing.
unshare --net sh -c 'ip link set lo up && exec "$@"' - "${buildah[@]}" run "$container" sh -ec '
  test "$(id -un)" = pbtune
  pbtune run /opt/pbtune/studies/quickstart.yaml
  pbtune verify runs/quickstart/certificate
  test -s runs/mlflow.db
  python -c "import boto3, psycopg2, timm, torchvision"'
echo "The quickstart ran in $image."
