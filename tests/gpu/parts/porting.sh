# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# Programs that were written for CUDA's allocator, relinked or renamed.

pack() {
    local nvcc=("$toolkit/bin/nvcc" -g -arch=all-major -Xcompiler -static-libstdc++ -Xcompiler -static-libgcc -x cu)
    "${nvcc[@]}" "$source/tests/porting/unchanged.cc" "${wrap[@]}" -o bin/relinked
    sed -E 's/\bcuda(Malloc|MallocPitch|MallocAsync|Free|FreeAsync)\b/vram_&/g' "$source/tests/porting/unchanged.cc" \
        >"$work/renamed.cc"
    "${nvcc[@]}" -cudart shared -I"$source/include" -include vram_cuda.h "$work/renamed.cc" -L"$libdir" -lvram \
        -o bin/renamed
}

checks() {
    local program
    for program in relinked renamed; do
        check "a $program program computes" prints 'received 3$' env VRAM_TRACE=2 VRAM_TRACE_FILE=$program.log $program
        check "its report names its lines" prints '(unchanged|renamed)\.cc:[0-9]+' vram report $program.log
    done
}
