# shellcheck shell=bash
# What the other scripts share. All that it prints goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
# With this, a second checkout reuses the first one's compiler cache.
export CCACHE_BASEDIR=$root

say() { printf '%s\n' "$*" >&2; }

install_packages() {
  if ! command -v apt-get >/dev/null; then
    say "This is not Debian or Ubuntu, so install the equivalents of these yourself: $*"
    return
  fi
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null) =~ (^|$'\n')installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing from the system's packages: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2 </dev/null
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2 </dev/null
}

# Into a virtual environment under the build folder: install_python_tools FOLDER PROGRAM REQUIREMENT...
install_python_tools() {
  [[ -x $build/$1/bin/$2 ]] && return
  say "Installing from PyPI, into $build/$1: ${*:3}"
  python3 -m venv "$build/$1"
  "$build/$1/bin/pip" install --quiet "${@:3}" >&2
}

# From conda-forge, into a folder under the build folder: install_conda_packages FOLDER PACKAGE...
install_conda_packages() {
  [[ $(cat "$build/$1/packages" 2>/dev/null) == "${*:2}" ]] && return
  say "Installing from conda-forge, into $build/$1: ${*:2}"
  rm -rf "${build:?}/$1"
  micromamba create -q -y -p "$build/$1" -c conda-forge "${@:2}" >&2 </dev/null
  echo "${*:2}" >"$build/$1/packages"
}

# The packages of the libraries that every system has, and of those that Ubuntu 22.04 lacks or has too old.
library_packages=(libboost-dev libcli11-dev libcsv-dev libicu-dev libisal-dev libprotozero-dev librandom123-dev
  libsentencepiece-dev libsodium-dev libxxhash-dev libzmq3-dev zlib1g-dev)
newer_library_packages=(cppzmq-dev libcereal-dev libfmt-dev libhwy-dev libtomlplusplus-dev nlohmann-json3-dev)

# CONGRU_LIBRARIES=conda-forge asks for those on any system.
needs_newer_libraries() {
  [[ ${CONGRU_LIBRARIES:-} == conda-forge ]] || grep -qsE '^(UBUNTU|VERSION)_CODENAME=jammy' /etc/os-release
}

install_build_packages() {
  install_packages g++ cmake ninja-build ccache pkg-config dpkg-dev file python3 python3-dev python3-venv \
    "${library_packages[@]}" libbenchmark-dev libblas-dev libboost-context-dev libgtest-dev libopenblas0-serial
  if ! needs_newer_libraries; then
    install_packages "${newer_library_packages[@]}"
    return
  fi
  if [[ ! -e $build/libraries/packages ]] && ! command -v micromamba >/dev/null; then
    say "error: this system's Highway and fmt are too old, and it has no toml++, so they must come from conda-forge."
    say "Put micromamba in your PATH, and run this again."
    exit 2
  fi
  install_conda_packages libraries --no-deps cereal=1.3 cppzmq=4 fmt=12 libhwy=1.4 nlohmann_json=3 tomlplusplus=3
  export CMAKE_PREFIX_PATH=$build/libraries${CMAKE_PREFIX_PATH:+:$CMAKE_PREFIX_PATH}
}

has_python_for_package() { python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))'; }

# Only its C++ libraries are used, so the version of Python that it is for does not matter.
install_arrow() {
  local requirement
  requirement=$(grep -o -m1 'pyarrow==[0-9.*]*' "$root/pyproject.toml")
  [[ $(cat "$build/arrow/complete" 2>/dev/null) == "$requirement" ]] && return
  say "Installing Apache Arrow from PyPI, into $build/arrow"
  rm -rf "$build/arrow" "$build/build.ninja"
  python3 -m venv "$build/arrow/installer"
  "$build/arrow/installer/bin/pip" install --quiet --no-deps --no-compile --only-binary :all: --python-version 3.12 \
    --target "$build/arrow" "$requirement" >&2
  echo "$requirement" >"$build/arrow/complete"
}

# Builds these CMake targets. It says nothing if they are up to date.
build_targets() {
  install_build_packages
  install_arrow
  local python=OFF
  if has_python_for_package; then
    install_python_tools nanobind wheel nanobind==2.9.2 wheel
    python=ON
  fi
  if [[ ! -e $build/build.ninja ]] || ! grep -qs "CONGRU_PYTHON:BOOL=$python" "$build/CMakeCache.txt"; then
    cmake -S "$root" --preset release --no-warn-unused-cli -D CONGRU_PYTHON=$python \
      -D Python_EXECUTABLE="$build/nanobind/bin/python" >&2 </dev/null
  fi
  [[ $(ninja -C "$build" -n "$@") == *"no work to do"* ]] || ninja -C "$build" -j "$(nproc)" "$@" >&2 </dev/null
}

# Makes build/torch, a Python of the build's version with PyTorch and what else the package's tests use.
install_torch() {
  local packages=(torch numpy safetensors pandas pyarrow onnx onnxruntime onnxscript lightning)
  [[ $(cat "$build/torch/complete" 2>/dev/null) == "${packages[*]}" ]] && return
  say "Installing PyTorch into $build/torch"
  rm -rf "$build/torch"
  if command -v micromamba >/dev/null; then
    # This build has no GPU libraries, and is a tenth of the size.
    micromamba create -q -y -p "$build/torch" -c conda-forge pip pytorch-cpu \
      "python=$(python3 -c 'import sys; print("%d.%d" % sys.version_info[:2])')" >&2 </dev/null
  else
    python3 -m venv "$build/torch"
  fi
  "$build/torch/bin/python" -m pip install --quiet --root-user-action ignore "${packages[@]}" >&2
  echo "${packages[*]}" >"$build/torch/complete"
}

# Makes the text that examples/fortunes.toml trains on, unless it is there.
make_fortunes() {
  [[ -s $build/fortunes.txt ]] && return
  install_packages fortunes fortunes-min
  # One saying a line, from the tamer collections, without the long ones and their authors' names.
  (cd /usr/share/games/fortunes &&
    awk '/^%$/ { if (saying != "" && length(saying) < 300) print saying; saying = ""; signed = 0; next }
         /^[ \t]+--/ { signed = 1 }
         !signed && NF { gsub(/[^ -~]/, " "); $1 = $1; saying = saying (saying == "" ? "" : " ") $0 }' \
      art computers cookie definitions education food fortunes humorists kids literature love miscellaneous \
      people pets platitudes science sports wisdom work) >"$build/fortunes.part"
  mv "$build/fortunes.part" "$build/fortunes.txt"
}

has_emulator() { [[ $(ninja -C "$build" -t targets all) == *congru_emulated_module:* ]]; }

# Builds these targets and the emulator, and gives all programs that start from here on that many emulated
# GPUs: use_emulated_gpus COUNT TARGET...
use_emulated_gpus() {
  if [[ ! $1 =~ ^[0-9]+$ ]]; then
    say "error: \"$1\" is not a number of GPUs"
    exit 2
  fi
  build_targets "${@:2}"
  if ! has_emulator; then
    say "error: emulated GPUs need GCC and the headers of CUDA, cuDNN and NCCL; see docs/gpus.md"
    exit 3
  fi
  build_targets congru_emulated_module
  export LD_LIBRARY_PATH=$build/emulated${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export CONGRU_EMULATOR="${CONGRU_EMULATOR:-} gpus=$1"
}
