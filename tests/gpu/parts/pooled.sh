# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# An unmodified program on CUDA's allocator, relinked, and preloaded with the pool on; and a job's limit.

pack() {
    compile_kernels "$source/tests/gpu/unmodified.cu" "$work/unmodified.o"
    "$toolkit/bin/nvcc" -Wno-deprecated-gpu-targets "$work/unmodified.o" -ldl -o bin/unmodified
    "$toolkit/bin/nvcc" -Wno-deprecated-gpu-targets "$work/unmodified.o" -ldl "${wrap[@]}" -o bin/unmodified-relinked
}

preload() {
    LD_PRELOAD=libvram_preload.so VRAM_POOL=on "$@"
}

get_used_mib() {
    nvidia-smi --id=0 --query-gpu=memory.used --format=csv,noheader,nounits
}

# Four processes allocate until they fail. The driver's own count must then be just under the limit.
exhaust_job_limit() {
    local limit_mib=4096 before_mib used_mib process
    type nvidia-smi || return "$SKIPPED"
    before_mib=$(get_used_mib)
    for process in 1 2 3 4; do
        until [[ -e measured ]]; do sleep 0.1; done |
            VRAM_JOB_LIMIT=${limit_mib}M VRAM_JOB=gpu-check-$$ preload unmodified exhaustion >"$process.out" &
    done
    for _ in {1..200}; do
        [[ $(cat ./?.out | wc -l) -lt 4 ]] || break
        sleep 0.1
    done
    used_mib=$(($(get_used_mib) - before_mib))
    touch measured
    wait
    echo "the job holds $used_mib MiB of $limit_mib; its processes allocated $(xargs <<<"$(cat ./?.out)")" | tee job.txt
    [[ $used_mib -le $limit_mib && $used_mib -ge $((limit_mib * 3 / 4)) ]]
}

checks() {
    local scenario
    for scenario in ipc alignment library-free library-allocation legacy-barrier reset; do
        check "$scenario, on CUDA's allocator" unmodified $scenario
        check "$scenario, relinked" unmodified-relinked $scenario
        check "$scenario, preloaded" preload unmodified $scenario
    done
    VRAM_LIMIT=1G check "every size query shows the limit" \
        prints 'properties 1024, runtime 1024, NVML 1024' preload unmodified size-queries
    check "four processes share a job limit" exhaust_job_limit
    [[ ! -f job.txt ]] || cat job.txt
}
