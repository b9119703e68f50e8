cmake_minimum_required(VERSION 3.24)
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

include_directories(csrc)
add_compile_options(-Wall -Wextra -Wno-psabi -ffp-contract=fast -fno-math-errno)

add_library(bindings OBJECT csrc/bindings.cpp)
target_link_libraries(bindings PRIVATE pybind11::module)

file(GLOB cpu_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)

# Each instruction set is a module of its own, acfast_kernels.<name>.kernels. They share no symbol, so the
# linker cannot hand one an instruction that only another may run. They lie outside the package acfast, so that
# Python started in a checkout, which imports the checkout's acfast, still finds them.
function(add_cpu_kernels name register_bytes)
  pybind11_add_module(${name} MODULE ${cpu_sources} $<TARGET_OBJECTS:bindings>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME kernels LIBRARY_OUTPUT_DIRECTORY ${name})
  target_compile_definitions(${name} PRIVATE ACFAST_REGISTER_BYTES=${register_bytes})
  target_compile_options(${name} PRIVATE ${ARGN})
  # Ordering instructions before registers are assigned keeps the recurrences from spilling.
  target_compile_options(${name} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fschedule-insns -fsched-pressure>)
  target_link_libraries(${name} PRIVATE $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
  install(TARGETS ${name} DESTINATION acfast_kernels/${name})
endfunction()

add_cpu_kernels(baseline 16)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(avx2 32 -mavx2 -mfma)
  add_cpu_kernels(avx512 64 -mavx512f -mavx512dq -mavx512vl -mfma)
endif()
