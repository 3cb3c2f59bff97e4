# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# The examples, and the tool on what they log. cuBLAS is too large to carry, so the host does their arithmetic.

pack() {
    local example blas=()
    [[ ! -f $toolkit/include/cublas_v2.h ]] || blas=(-DHAVE_CUBLAS "$source/tests/examples/cublas.c")
    for example in solver list_devices growth partitions move_data virtual pinned_and_managed graph; do
        compile $example "$source"/examples/{$example,helper}.c "${blas[@]}" -lvram
    done
}

fails() {
    "$@"
    [[ $? == 1 ]]
}

checks() {
    check "the example list_devices" prints '^gpu:0' list_devices
    check "the example growth" prints '448 MiB reserved' growth
    check "the example partitions" prints 'sum = ..44, 56., .98, 128..' partitions
    check "the example move_data" prints 'dense.y. = ..0.5., .1., .1.5..' move_data
    check "the example virtual" prints 'VRAM_VIRTUAL=on: allocated' virtual
    check "the example pinned_and_managed" prints 'read 999 on managed:0' pinned_and_managed
    check "the example graph" prints 'the replay gave 3' graph
    check "the example solver" prints '12 of 12 fits are correct on gpu:0' env VRAM_TRACE=2 VRAM_TRACE_FILE=run.log solver
    check "vram devices lists the GPU" prints 'gpu:0' vram devices
    check "vram check passes the solver" vram check run.log --no-leaks
    check "vram run names the line that leaks" prints 'solver\.c:[0-9]+' vram run --trace-file leak.log -- solver --leak
    check "vram check fails that run" fails vram check leak.log --no-leaks
    check "vram fit replays the solver" vram fit run.log
}
