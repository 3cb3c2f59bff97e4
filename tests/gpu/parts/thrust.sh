# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# vram.hpp under Thrust. It is slow to compile for each architecture, so the driver compiles its PTX.

pack() {
    local nvcc=("$toolkit/bin/nvcc" -O1 -arch=compute_75 -Xcompiler "-static-libstdc++,-static-libgcc" -cudart shared
        -I"$source/include" -L"$libdir" -lvram)
    "${nvcc[@]}" "$source/examples/thrust_sort.cu" -o bin/thrust-sort &
    "${nvcc[@]}" "$source/tests/gpu/thrust_checks.cu" -o bin/thrust-checks
    wait $!
}

checks() {
    check "the example thrust_sort never synchronizes" prints '^sorted.* 0 device synchronizations' thrust-sort
    check "a container initializes a reused block in stream order" thrust-checks containers
    check "a sort is captured and launched" thrust-checks capture
    thrust-checks time
}
