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

# Builds these CMake targets. It says nothing if they are up to date.
build_targets() {
  install_packages g++ cmake ninja-build ccache pkg-config python3 \
    cppzmq-dev libcereal-dev libcli11-dev libcsv-dev libfmt-dev libhwy-dev libicu-dev libisal-dev \
    libprotozero-dev librandom123-dev libsodium-dev libtomlplusplus-dev libxxhash-dev libzmq3-dev \
    nlohmann-json3-dev zlib1g-dev libbenchmark-dev libblas-dev libgtest-dev
  [[ -f $build/build.ninja ]] || cmake -S "$root" --preset release >&2 </dev/null
  [[ $(ninja -C "$build" -n "$@") == *"no work to do"* ]] || ninja -C "$build" -j "$(nproc)" "$@" >&2 </dev/null
}
