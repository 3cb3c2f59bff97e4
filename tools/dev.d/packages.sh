# shellcheck shell=bash disable=SC2034  # the lists are for tools/dev
# What each verb needs, how to tell that it is here, and how to get it.

# [name]='a command that succeeds if it is here | apt | dnf | conda-forge'
declare -A PACKAGES=(
    [cc]='has_header stdio.h | gcc libc6-dev | gcc | c-compiler'
    [meson]='has_meson | meson | meson | meson'
    [ninja]='type ninja | ninja-build | ninja-build | ninja'
    [pkgconfig]='type pkg-config | pkg-config | pkgconf-pkg-config | pkg-config'
    [uthash]='has_header uthash.h | uthash-dev | uthash-devel | uthash'
    [zlib]='pkg-config --exists zlib | zlib1g-dev | zlib-devel | zlib'
    [jsonc]='pkg-config --exists json-c | libjson-c-dev | json-c-devel | json-c'
    [libdw]='pkg-config --exists libdw | libdw-dev | elfutils-devel | elfutils'
    [check]='pkg-config --exists check | check | check-devel | check'
    [cxx]='type c++ | g++ | gcc-c++ | cxx-compiler'
    [sanitizers]='has_file cc libtsan.so | gcc | libasan libubsan libtsan | c-compiler'
    [git]='type git | git | git | git'
    [cmake]='type cmake | cmake | cmake | cmake'
    [fortran]='type gfortran | gfortran | gcc-gfortran | fortran-compiler'
    [abigail]='type abidiff | abigail-tools | libabigail | libabigail'
    [mpi]='type mpirun | openmpi-bin | openmpi | openmpi'
    [browser]='type chromium | chromium | chromium | '
    [debhelper]='type dh | build-essential debhelper | debhelper | '
    [tmux]='type tmux | tmux | tmux | tmux'
    [clang]='type clang | clang | clang | clang'
    [libfuzzer]='has_libfuzzer | libclang-rt-dev | compiler-rt | compiler-rt'
    [gcovr]='type gcovr | gcovr | gcovr | gcovr'
    [format]='type clang-format | clang-format | clang-tools-extra | clang-format'
    [tidy]='type clang-tidy | clang-tidy | clang-tools-extra | clang-tools'
    [shellcheck]='type shellcheck | shellcheck | ShellCheck | shellcheck'
    [eslint]='type eslint | eslint node-chalk node-js-yaml node-strip-ansi node-text-table | | eslint'
    [mypy]='mypy --version | mypy | python3-mypy | mypy'
    [venv]='python3 -m ensurepip --version | python3-venv | python3 | python'
)

FOR_BUILD=(cc meson ninja pkgconfig uthash zlib jsonc libdw)
FOR_TESTS=("${FOR_BUILD[@]}" check cxx)
FOR_ALL_TESTS=("${FOR_TESTS[@]}" sanitizers git cmake fortran abigail mpi browser tmux debhelper)
FOR_LINT=("${FOR_TESTS[@]}" git format tidy shellcheck eslint mypy)

RUFF_VERSION=0.6.9

has_header() {
    # shellcheck disable=SC2086  # the variables hold several words
    ${CC:-cc} ${CPPFLAGS:-} ${CFLAGS:-} -E -include "$1" -x c /dev/null
}

has_file() {
    [[ -e $("$1" -print-file-name="$2") ]]
}

has_libfuzzer() {
    compgen -G "$(clang -print-resource-dir)/lib/*/libclang_rt.fuzzer*"
}

has_meson() {
    [[ $(meson --version) == [1-9]* ]]
}

is_present() {
    ${PACKAGES[$1]%%|*} &>/dev/null
}

list_present_packages() {
    local name
    for name in "${FOR_ALL_TESTS[@]}"; do
        if is_present "$name"; then echo "$name"; fi
    done
}

list_missing() {
    local name
    for name; do
        is_present "$name" || echo "$name"
    done
}

# get_package_names COLUMN NAME...
get_package_names() {
    local column=$1 name
    shift
    for name; do
        cut -d '|' -f "$column" <<<"${PACKAGES[$name]}"
    done | xargs -n 1 | sort -u | xargs
}

print_missing_packages() {
    print_message "some packages are missing. Install them with one of these, then run this again:"
    {
        echo "  apt-get install $(get_package_names 2 "$@")"
        echo "  dnf install $(get_package_names 3 "$@")"
        echo "  conda install -c conda-forge $(get_package_names 4 "$@")"
        if [[ " $* " == *" meson "* ]]; then
            echo "Meson must be 1.0 or newer. If your system's is older: pipx install meson"
        fi
    } >&2
    exit 2
}

# Fails where it cannot install: not Debian or Ubuntu, or neither root nor sudo.
install_with_apt() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive) packages
    [[ -f /etc/debian_version ]] || return 1
    if [[ $EUID -ne 0 ]]; then
        type sudo &>/dev/null || return 1
        as_root=(sudo "${as_root[@]}")
    fi
    read -ra packages <<<"$(get_package_names 2 "$@")"
    print_message "installing with apt-get: ${packages[*]}"
    "${as_root[@]}" true || return 1
    # One unreachable source fails the update, but need not fail the install.
    "${as_root[@]}" apt-get update -qq || true
    run_quietly "${as_root[@]}" apt-get install -y --no-install-recommends "${packages[@]}"
}

need() {
    local missing
    mapfile -t missing < <(list_missing "$@")
    [[ ${#missing[@]} -gt 0 ]] || return 0
    install_with_apt "${missing[@]}" || true
    mapfile -t missing < <(list_missing "${missing[@]}")
    [[ ${#missing[@]} -eq 0 ]] || print_missing_packages "${missing[@]}"
}

# Debian has no ruff, so it lives in a virtual environment in the user's cache. Sets $ruff.
need_ruff() {
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/libvram/ruff-$RUFF_VERSION
    ruff=$venv/bin/ruff
    [[ ! -x $ruff ]] || return 0
    need venv
    print_message "installing with pip, in $venv: ruff"
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet "ruff==$RUFF_VERSION"
}

# PyTorch, CuPy and Numba, likewise. tests/frameworks/python runs them.
need_frameworks() {
    local venv=${XDG_CACHE_HOME:-$HOME/.cache}/libvram/frameworks pins=tests/frameworks/requirements.txt
    ! cmp -s $pins "$venv/installed.txt" || return 0
    [[ $(python3 -V) == "Python 3.1"[12].* ]] || die "the pinned frameworks need python3 to be 3.11 or 3.12."
    need venv
    print_message "installing with pip, in $venv: PyTorch, CuPy and Numba"
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --no-deps --no-compile --no-cache-dir --only-binary :all: -r $pins
    cp $pins "$venv/installed.txt"
}

# Each CPython whose frames libvram reads, and one that it does not, for tests/python. Without micromamba it tests those
# that are on PATH.
need_interpreters() {
    local version prefix
    type micromamba &>/dev/null || return 0
    for version in 3.9 3.10 3.11 3.12 3.13 3.14 3.15; do
        prefix=${XDG_CACHE_HOME:-$HOME/.cache}/libvram/python$version
        [[ -x $prefix/bin/python ]] || run_quietly micromamba create --yes --prefix "$prefix" -c conda-forge "python=$version"
    done
}

# The oldest supported toolkit, assembled from NVIDIA's wheels: its headers and shared runtime. Sets cuda12_root.
need_cuda12() {
    cuda12_root=${XDG_CACHE_HOME:-$HOME/.cache}/libvram/cuda-12.0
    local wheels=$cuda12_root/wheels/nvidia
    [[ ! -e $cuda12_root/lib/libcudart.so ]] || return 0
    need venv
    print_message "installing with pip, in $cuda12_root: CUDA 12.0's headers and runtime"
    rm -rf "$cuda12_root"
    python3 -m venv "$cuda12_root/venv"
    "$cuda12_root/venv/bin/pip" install --quiet --no-deps --target "$cuda12_root/wheels" \
        nvidia-cuda-runtime-cu12==12.0.146 nvidia-cuda-nvcc-cu12==12.0.140 nvidia-nvtx-cu12==12.0.140
    cp -r "$wheels"/{cuda_runtime,cuda_nvcc,nvtx}/include "$wheels/cuda_runtime/lib" "$cuda12_root"
    ln -s libcudart.so.12 "$cuda12_root/lib/libcudart.so"
}
