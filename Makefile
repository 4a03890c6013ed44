# The everyday commands. CMakeLists.txt does the building; a folder with targets of its own keeps them in its rules.mk.

BUILD ?= build
PYTHON ?= python3
CARGO ?= cargo

ifneq ($(words $(abspath $(BUILD))),1)
$(error Make cannot work in a folder with a space in its path. Move the checkout, or run CMake as in docs/integration.md)
endif

STAGE := $(abspath $(BUILD))/stage
CMAKE_TREE := $(abspath $(BUILD))/cmake

# The system's CMake if it is new enough, and otherwise Kitware's package from PyPI, kept in the build folder.
FETCHED_CMAKE := $(abspath $(BUILD))/tools/cmake/data/bin/cmake
ifndef CMAKE
CMAKE := $(shell cmake -P cmake/NewEnough.cmake >/dev/null 2>&1 && echo cmake || echo $(FETCHED_CMAKE))
endif
CTEST ?= $(CMAKE:cmake=ctest)

.PHONY: all tools configure stage test test-cores header lint clean

all: stage

tools: $(filter $(FETCHED_CMAKE),$(CMAKE))

$(FETCHED_CMAKE):
	@$(PYTHON) -m pip --version >/dev/null || { echo "Install CMake 3.22 or later, or pip to fetch it with." >&2; exit 1; }
	PIP_ROOT_USER_ACTION=ignore $(PYTHON) -m pip install --quiet --disable-pip-version-check --only-binary :all: \
	    --upgrade --target $(BUILD)/tools 'cmake>=3.22,<5'

configure: $(CMAKE_TREE)/Makefile

# Once this has run, CMake notices changes to its own files.
$(CMAKE_TREE)/Makefile: | tools
	$(CMAKE) -S . -B $(CMAKE_TREE) -G "Unix Makefiles" -DCMAKE_BUILD_TYPE=Release -DCMAKE_INSTALL_LIBDIR=lib \
	    -DCMAKE_INSTALL_MESSAGE=LAZY -DCMAKE_TARGET_MESSAGES=OFF -DAUTOCAST_CARGO_TARGET_DIR="$(CURDIR)/target"

# Builds the library and installs the package to $(STAGE).
stage: configure
	$(CMAKE) --build $(CMAKE_TREE) --target autocast_libraries
	$(CMAKE) --install $(CMAKE_TREE) --prefix $(STAGE)

test: configure
	$(CARGO) test --release
	$(CMAKE) --build $(CMAKE_TREE)
	$(CTEST) --test-dir $(CMAKE_TREE) --output-on-failure --no-tests=error

# A kind of core only chooses between kernels, so any x86-64 CPU can test the choices of each.
test-cores:
	for core in FirstZen Zen3 Zen5 Skylake IceLake; do \
	    AC_TEST_CORE=$$core AC_TEST_PERCENT=$${AC_TEST_PERCENT:-40} $(CARGO) test --release --lib --quiet kernels || exit; \
	done

# Rewrites include/autocast.h from the Rust source.
header:
	UPDATE_HEADER=1 $(CARGO) test --release --test header

lint:
	BUILD=$(BUILD) PYTHON=$(PYTHON) scripts/lint.sh

clean:
	rm -rf $(BUILD) target

MAKEFLAGS += --no-print-directory

include $(wildcard */rules.mk */*/rules.mk)
