# Written by pointdet. In your own project:
#   add_subdirectory(path/to/this/folder pointdet)
#   target_link_libraries(your_program PRIVATE pointdet::pointdet)
cmake_minimum_required(VERSION 3.16)
project(pointdet LANGUAGES C)

find_package(Threads REQUIRED)

add_library(pointdet STATIC
  src/copiers.c src/detector.c src/driver.c src/engine_bin.c src/graph.c src/input.c
  src/records.c generated/engine.c)
add_library(pointdet::pointdet ALIAS pointdet)
target_include_directories(pointdet PUBLIC include PRIVATE src generated)
target_link_libraries(pointdet PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
# Position-independent, so that it can go into a shared library, such as a ROS 2 component.
# Protected, so that two of those in one process each call their own model.
set_target_properties(pointdet PROPERTIES
  C_STANDARD 11 POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET protected)
# Link-time optimisation would run the assembler later, with no include path.
set_source_files_properties(src/engine_bin.c PROPERTIES
  OBJECT_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/generated/engine.bin" COMPILE_OPTIONS -fno-lto)

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
  endif()
  add_executable(example example.c)
  target_link_libraries(example PRIVATE pointdet::pointdet)
endif()
