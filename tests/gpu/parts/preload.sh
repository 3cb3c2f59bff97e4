# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# Programs that were never linked with libvram, and one that was, under libvram_preload.so.

pack() {
    local nvcc=("$toolkit/bin/nvcc" -g -arch=all-major -Xcompiler "-fno-exceptions,-fno-threadsafe-statics"
        "$source/tests/gpu/preloaded.cu" -ldl)
    "${nvcc[@]}" -o bin/unlinked
    "${nvcc[@]}" -cudart shared -o bin/unlinked-shared
    "${nvcc[@]}" -cudart shared -DLINKED -I"$source/include" -L"$libdir" -lvram -o bin/linked
}

# reports PATTERN FLAG... -- COMMAND...: the program's output and the report on it, as one line, must match.
reports() {
    local status=0
    vram run --preload --trace-file run.log "${@:2}" >output 2>&1 || status=$?
    [[ $status != 0 ]] || tr -s ' \n' ' ' <output | grep -qE -- "$1" || status=1
    cat output
    return $status
}

checks() {
    local program
    for program in unlinked unlinked-shared; do
        check "$program: every kind is logged" reports '15,728,640.*67,108,864.*50,331,648' -- $program kinds
        check "$program: and freed" vram check run.log --no-leaks
        check "$program: a leak is named, for each NVTX step" \
            reports '\+3 MiB per step over 9 steps[^/]*from [^ ]*preloaded.cu:[0-9]+.* Never freed 30 MiB' -- $program leak
    done
    check "a reset frees" reports 'Peak 40 MiB' --limit 64M -- unlinked reset
    check "a capture is not disturbed" reports 'Peak 8 MiB.* 3 allocations, 3 frees' --limit 1G -- unlinked capture
    check "a limit holds, and is what the driver reports" \
        reports 'gpu 512, total 512, free 512, got 512, pool keeps 0' --limit 512M -- unlinked fill
    check "cuBLAS is named" reports 'libcublas' --by module -- unlinked blas
    check "preloaded and linked, there is one total and one limit" \
        reports 'gpu 256, total 256.* Peak 250 MiB' --limit 256M -- linked together
}
