# The CUDA sources as C++, with this folder's cuda_runtime.h.
set_source_files_properties(${cuda_sources} PROPERTIES LANGUAGE CXX)
add_kernels(emulated ${cuda_sources} scheduler.cpp)
set_target_properties(emulated PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulated)
target_include_directories(emulated PRIVATE .)
target_compile_options(emulated PRIVATE -O2 -U_FORTIFY_SOURCE -fno-strict-aliasing)
