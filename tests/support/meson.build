support_dep = declare_dependency(
  link_with: static_library('support', 'support.c', include_directories: public_includes, dependencies: check_dep),
  include_directories: [include_directories('..'), public_includes],
  dependencies: check_dep,
)
