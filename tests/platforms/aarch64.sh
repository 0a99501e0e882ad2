#!/usr/bin/env bash
# Run the main job and a convnet on emulated aarch64, and compare both with this machine's results.
# It needs x86-64 Debian 12 with minicaffe installed, takes some minutes, and installs nothing.
set -euo pipefail
project=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Apt gets a state of its own, in which nothing is installed and the architecture is arm64.
mkdir -p apt/lists/partial apt/cache/archives/partial root
touch apt/status
apt_arm() {
  apt-get -qq -o Dir::State::Lists="$work/apt/lists" -o Dir::State::status="$work/apt/status" \
    -o Dir::Cache="$work/apt/cache" -o APT::Sandbox::User="$(id -un)" -o APT::Architecture=arm64 \
    -o APT::Architectures::=arm64 -o APT::Architectures::=amd64 "$@"
}
apt_arm update
apt_arm download qemu-user-static:amd64
dpkg -x qemu-user-static_*.deb qemu
apt_arm install -y --download-only --no-install-recommends python3.11 libstdc++6 libgomp1
find apt/cache/archives -name '*.deb' -exec dpkg -x {} root ';'
python -m pip install -q --target packages --python-version 3.11 --only-binary :all: \
  $(printf -- '--platform %s_aarch64 ' manylinux2014 manylinux_2_{26,27,28}) \
  h5py lmdb numba numpy pillow protobuf rich

export MINICAFFE_THREADS=2 OPENBLAS_NUM_THREADS=1
native() { PYTHONPATH=$project python "$@"; }
emulated() {
  PYTHONHOME=$work/root/usr PYTHONPATH=$project:$work/packages NUMBA_CACHE_DIR=$work/kernels \
    NUMBA_CPU_NAME=neoverse-n1 NUMBA_CPU_FEATURES=+neon \
    qemu/usr/bin/qemu-aarch64-static -cpu neoverse-n1 -L root root/usr/bin/python3.11 "$@"
}

for machine in native emulated; do
  "$machine" -m minicaffe train "$project/models/fc8voc.prototxt" -minloglevel 1 \
    --set "snapshot_prefix=$machine" | grep mAP | tee "$machine.txt"
  "$machine" -m tests.platforms.convnet convnet.npz
done
cmp native.txt emulated.txt
