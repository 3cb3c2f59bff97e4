# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# The differential test's programs on the GPU: on CUDA's allocator, relinked, and against the mock's results.

readonly PROGRAMS=300

pack() {
    local here=$source/tests/differential
    compile_kernels "$here/on_gpu.cu" "$work/on_gpu.o"
    compile differential "$here"/{print,program,steps}.c "$work/on_gpu.o" "${wrap[@]}"
    if [[ -x $build/tests/differential/print ]]; then
        MOCK_GPUS=80G "$build/tests/differential/print" own 1 $PROGRAMS | gzip >mock-results.txt.gz
    fi
}

# Streams that share one of the driver's queues would wait for the held kernel.
run_on() {
    CUDA_DEVICE_MAX_CONNECTIONS=32 timeout 15 differential "$1" 1 $PROGRAMS >"$1.txt"
}

same() {
    [[ -s $1 ]] || return "$SKIPPED"
    cmp -s "$1" "$2" || ! diff "$1" "$2" | grep -m 30 '^[<>]'
}

checks() {
    check "$PROGRAMS random programs run on CUDA's allocator" run_on own
    check "they run relinked" run_on relinked
    check "the results and errors are the same" same own.txt relinked.txt
    gzip -dc "$pack/mock-results.txt.gz" >mock.txt 2>/dev/null
    check "the mock's are the GPU's" same mock.txt own.txt
}
