# shellcheck shell=bash disable=SC2154  # ../pack and ../run set the variables
# The checks that are written in C: every tests/gpu/*_checks.c.

pack() {
    compile gpu-check "$source"/tests/gpu/{main,check,*_checks}.c "$kernels" -lvram
}

checks() {
    gpu-check
}
