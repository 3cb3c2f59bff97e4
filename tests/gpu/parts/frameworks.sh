# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# The tests of tests/frameworks, inside the frameworks that this machine has.

pack() {
    mkdir frameworks
    cp -r "$source"/tests/frameworks/{{harness,models,test_torch,test_cupy,test_tracing}.py,programs} frameworks
}

checks() {
    local file class description
    type python3 &>/dev/null || {
        echo "skipped  there is no Python"
        return
    }
    export PYTHONPATH=$libdir/vram${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1 VRAM_TEST_TOOL=$pack/bin/vram
    export VRAM_TEST_FIGURES=$PWD/figures.txt
    # In parallel, since most of the time goes on starting Python and CUDA.
    while read -r file class description; do
        check "$description" python3 "$pack/frameworks/$file" -k "$class" >"$file.$class.out" </dev/null &
    done <<'END'
test_torch.py Training PyTorch trains with no synchronization, in the memory that its own allocator needs
test_torch.py Streams PyTorch shares tensors between streams, and corrupts one without the hook
test_torch.py Limits PyTorch recovers from running out of memory, and empty_cache trims
test_torch.py Graphs PyTorch captures and replays graphs
test_torch.py Integration PyTorch's statistics, transformers, Lightning, tags and marks work with the adapter
test_cupy.py test CuPy computes, recovers from running out of memory, and replays graphs
test_tracing.py one_command one command names the leaking line of a PyTorch job, and the fixed job passes
test_tracing.py varying_batches a job with varying batches passes, and fit is within 10%
test_tracing.py transformers one command names a leak in transformers
test_tracing.py two_optimizers two optimizers make one step, and a gradient has the line of its backward()
test_tracing.py agrees_with the log agrees with PyTorch's own counters
test_tracing.py error_names_its_line PyTorch's out-of-memory error is logged at its line
test_tracing.py expandable the log agrees with PyTorch's expandable segments
test_tracing.py CuPy vram run traces the arrays in CuPy's own pool
test_tracing.py Numba vram run traces and limits Numba
test_tracing.py Bindings vram run traces and limits cuda-bindings
test_tracing.py Jax JAX's segments get no leak diagnosis
END
    wait
    cat ./*.out
    [[ ! -f figures.txt ]] || cat figures.txt
}
