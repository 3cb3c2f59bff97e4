# shellcheck shell=bash disable=SC2154  # need_ruff sets $ruff
# The verbs format and lint.

files() {
    local file
    git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
        if [[ -f $file ]]; then echo "$file"; fi
    done
}

c_files() {
    files '*.c' '*.h' '*.cc' '*.cpp' '*.hpp' '*.cu'
}

# scripts EXTENSION INTERPRETER: by name, or by first line.
scripts() {
    {
        files "*.$1"
        # shellcheck disable=SC2016  # awk's own variables
        files | xargs awk -v interpreter="$2" '/^#!/ && $0 ~ interpreter { print FILENAME } { nextfile }'
    } | sort -u
}

lint_format() {
    c_files | xargs clang-format --dry-run --Werror
}

lint_warnings() {
    run_quietly meson compile -C "$strict"
}

lint_tidy() {
    mkdir -p "$strict/tidy"
    files '*.c' '*.cc' '*.cpp' | python3 tools/dev.d/tidy_commands.py "$strict" |
        xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p "$strict/tidy" 2> >(grep -v ' generated\.$' >&2)
}

lint_shell() {
    scripts sh '(ba)?sh$' | xargs shellcheck --external-sources
}

lint_javascript() {
    # A Node.js that is not Debian's does not look where Debian's eslint keeps its modules.
    files '*.js' | NODE_PATH=/usr/share/nodejs xargs -r eslint
}

lint_python() {
    scripts py python | xargs "$ruff" check --quiet --no-cache
}

lint_types() {
    local file status=0
    for file in $(scripts py python | grep -v '/test_[^/]*$' | xargs grep -LE '^(import|from) unittest'); do
        run_quietly mypy --cache-dir "$strict/mypy" --check-untyped-defs "$file" || status=1
    done
    return $status
}

verb_format() {
    need git format
    c_files | xargs clang-format -i
}

# lint [CHECK...]
verb_lint() {
    local checks=("$@") failed=() check strict=build
    [[ $# -gt 0 ]] || checks=(format shell javascript python types warnings tidy)
    need "${FOR_LINT[@]}"
    need_ruff
    # build/ serves if it has warnings as errors already, as it has in CI.
    grep -qs '^werror = [Tt]rue' build/meson-private/cmd_line.txt || strict=build-lint
    configure $strict -Dwerror=true
    for check in "${checks[@]}"; do
        declare -F "lint_$check" >/dev/null || die "there is no check \"$check\"."
        print_message "lint $check"
        "lint_$check" || failed+=("$check")
    done
    [[ ${#failed[@]} -eq 0 ]] || {
        print_message "lint failed: ${failed[*]}"
        exit 1
    }
    print_message "lint passed"
}
