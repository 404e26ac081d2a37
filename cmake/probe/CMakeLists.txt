# Configures only if everything that Forebay is built from is there. See ../check_system.cmake.
cmake_minimum_required(VERSION 3.25)
project(ForebayProbe LANGUAGES C CXX)
include(../dependencies.cmake)
if(FOREBAY_PYTHON)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
endif()
