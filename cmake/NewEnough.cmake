# Fails on a CMake that is too old for this project. The Makefile runs it to decide whether to fetch a newer one.
cmake_minimum_required(VERSION 3.22)
