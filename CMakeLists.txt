cmake_minimum_required(VERSION 3.25.2)
project(acfast LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
                OUTPUT_VARIABLE pybind11_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(pybind11 CONFIG REQUIRED)
find_package(OpenMP)
if(NOT OpenMP_CXX_FOUND)
  message(WARNING "This compiler has no OpenMP, so acfast's kernels will run on one thread.")
endif()

option(ACFAST_CUDA "Build the CUDA kernels if nvcc is found" ON)
option(ACFAST_CUDA_EMULATION "Also build the CUDA sources for the CPU, which only the tests use" OFF)
option(ACFAST_FORBID_SPILLS "Fail if nvcc spills a register" "$ENV{ACFAST_FORBID_SPILLS}")

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-psabi;-ffp-contract=fast;-fno-math-errno>")

add_library(bindings OBJECT csrc/bindings.cpp csrc/line_bindings.cpp csrc/step_bindings.cpp)
target_link_libraries(bindings PRIVATE pybind11::module)

# Each back end is a module of its own, acfast_kernels.<name>.kernels. They share no symbol, so the linker
# cannot hand one an instruction that only another may run. They lie outside the package acfast, so that Python
# started in a checkout, which imports the checkout's acfast, still finds them.
function(add_module name)
  pybind11_add_module(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES OUTPUT_NAME kernels LIBRARY_OUTPUT_DIRECTORY ${name})
  install(TARGETS ${name} DESTINATION acfast_kernels/${name})
endfunction()

function(add_kernels name)
  add_module(${name} ${ARGN} $<TARGET_OBJECTS:bindings>)
endfunction()

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*.cu)

function(add_cpu_kernels name register_bytes)
  add_kernels(${name} ${cpu_sources})
  target_compile_definitions(${name} PRIVATE ACFAST_REGISTER_BYTES=${register_bytes})
  target_compile_options(${name} PRIVATE ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND NOT CMAKE_BUILD_TYPE STREQUAL Sanitize)
    # Ordering instructions before registers are assigned keeps the recurrences from spilling.
    target_compile_options(${name} PRIVATE -fschedule-insns -fsched-pressure)
  endif()
  target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
endfunction()

add_cpu_kernels(baseline 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(avx2 32 -mavx2 -mfma)
  add_cpu_kernels(avx512 64 -mavx512f -mavx512dq -mavx512vl -mfma)
endif()

if(ACFAST_CUDA)
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(ACFAST_CUDA AND CMAKE_CUDA_COMPILER)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
    set(default_cards 80-real 90 CACHE INTERNAL "The last also as PTX, for later cards")
  endif()
  enable_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER_LOADED AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  add_kernels(cuda ${cuda_sources})
  # With the static runtime, the module imports where there is no driver.
  set_target_properties(cuda PROPERTIES CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Static CUDA_VISIBILITY_PRESET hidden)
  target_link_options(cuda PRIVATE LINKER:--exclude-libs,ALL)
  if(default_cards)
    set_target_properties(cuda PROPERTIES CUDA_ARCHITECTURES "${default_cards}")
  endif()
  if(ACFAST_FORBID_SPILLS)
    target_compile_options(cuda PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills,--warning-as-error>)
  endif()
elseif(ACFAST_CUDA)
  message(WARNING "acfast is built for the CPU alone, without nvcc 12 or later. CUDA tensors will use plain torch.")
endif()

if(ACFAST_CUDA_EMULATION AND LINUX)
  add_subdirectory(tests/cuda_emulation)
endif()

# These two serve every instruction set: the step controller, and what takes generated kernels over a grid.
add_module(control csrc/control_bindings.cpp)
add_module(generated csrc/generated/bindings.cpp csrc/generated/traversal.cpp csrc/cpu/team.cpp)
target_link_libraries(generated PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
