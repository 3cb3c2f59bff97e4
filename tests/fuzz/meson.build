# A target is NAME.c, which defines LLVMFuzzerTestOneInput (see fuzz.h), with seeds in corpus/NAME/. Each corpus runs
# as an ordinary test, and ./run fuzzes. To add one, add its name here with what it links.
library_deps = [vram_internal_dep, cudart_dep]
fuzz_targets = {
  'device_name': library_deps,
  'settings': library_deps,
}
if have_tool
  fuzz_targets += {
    'line_log': [tool_dep, cudart_dep],
    'pickle': [tool_dep, cudart_dep],
    'plain': [tool_dep, cudart_dep],
    'rmm': [tool_dep, cudart_dep],
  }
endif

with_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')
foreach name, dependencies : fuzz_targets
  if with_libfuzzer
    executable('fuzz-' + name, name + '.c', dependencies: dependencies, link_args: '-fsanitize=fuzzer')
  else
    test('corpus-' + name, executable('fuzz-' + name, name + '.c', 'corpus_main.c', dependencies: dependencies),
      args: meson.current_source_dir() / 'corpus' / name,
      env: test_env,
      suite: 'fuzz',
      timeout: 120,
    )
  endif
endforeach
