# For FetchContent and add_subdirectory. Meson builds and installs libvram while CMake configures, so that the targets
# are those of find_package(vram): vram::vram and vram::wrap.
cmake_minimum_required(VERSION 3.24)
project(vram LANGUAGES NONE)

set(VRAM_MESON_OPTIONS "" CACHE STRING "Options for libvram's meson setup, such as -Dtoolkit=DIR")
find_program(VRAM_MESON meson REQUIRED)

set(build_directory "${PROJECT_BINARY_DIR}/meson")
set(prefix "${PROJECT_BINARY_DIR}/prefix")
if(EXISTS "${build_directory}/build.ninja")
  set(reconfigure --reconfigure)
else()
  set(reconfigure "")
endif()
execute_process(
  COMMAND "${VRAM_MESON}" setup ${reconfigure} "${build_directory}" "${PROJECT_SOURCE_DIR}" "--prefix=${prefix}"
          --libdir=lib -Dtests=disabled ${VRAM_MESON_OPTIONS}
  COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND "${VRAM_MESON}" install -C "${build_directory}" --destdir / --only-changed --quiet
  COMMAND_ERROR_IS_FATAL ANY)
find_package(vram REQUIRED GLOBAL PATHS "${prefix}" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
