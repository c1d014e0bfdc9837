# cmake -S examples/cpp -B build -DCMAKE_PREFIX_PATH=$PWD/out && cmake --build build && build/heat
cmake_minimum_required(VERSION 3.16)
project(heat CXX)

find_package(kernels REQUIRED)
add_executable(heat main.cpp)
target_compile_features(heat PRIVATE cxx_std_17)
target_compile_options(heat PRIVATE -Wall -Wextra -Werror)
target_link_libraries(heat PRIVATE kernels::kernels)
