# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# Host time per call through each interface, beside CUDA's own allocator.

pack() {
    compile speed "$source"/tests/gpu/{speed,check}.c -lvram
    compile speed-relinked "$source"/tests/gpu/{speed,check}.c "${wrap[@]}"
}

time_interfaces() {
    speed cuda >cuda.tsv && speed native >native.tsv && speed-relinked cuda >relinked.tsv &&
        VRAM_POOL=on LD_PRELOAD=libvram_preload.so speed cuda >preloaded.tsv
}

checks() {
    check "the timings ran" time_interfaces
    printf '%-32s %8s %16s %16s %16s\n' "Nanoseconds per call" CUDA native relinked preloaded
    paste {cuda,native,relinked,preloaded}.tsv | awk -F '\t' 'NF == 8 {
        printf "%-32s %8d", $1, $2
        for (column = 4; column <= 8; column += 2) printf " %8d %6.1fx", $column, $2 / $column
        print ""
    }'
}
