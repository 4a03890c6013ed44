# make bench         times the library beside its peers, installing those first; BENCH_ARGS=--help lists the filters
# make bench-chart   the same, and redraws docs/benchmark.svg
# make bench-smoke   builds without peers, and checks the results of one short round

BENCH_PEERS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/autocast-bench
BENCH_ARGS ?=

BENCH_BUILD := $(BUILD)/bench
BENCH_PROGRAM := $(BENCH_BUILD)/autocast-bench
BENCH_HEADER_DIR := include
BENCH_OBJECTS := $(patsubst bench/%.cpp,$(BENCH_BUILD)/%.o,$(wildcard bench/*.cpp bench/sections/*.cpp))
BENCH_CXXFLAGS := -std=c++17 -O2 -Wall -Wextra -Wpedantic -Werror -MMD -MP
# A RUNPATH, which LD_LIBRARY_PATH overrides. The peers need the newer C++ runtime that comes with them.
BENCH_RUNPATH := -Wl,--enable-new-dtags,-rpath,$(abspath $(BENCH_PEERS))/lib

.PHONY: bench bench-chart bench-smoke bench-program bench-peers

bench: bench-program bench-peers
	$(BENCH_PROGRAM) --markdown $(BENCH_BUILD)/results.md $(BENCH_ARGS)
ifeq ($(BENCH_ARGS),)
	$(MAKE) bench-networks
endif

bench-chart: override BENCH_ARGS += --chart docs/benchmark.svg
bench-chart: bench

bench-smoke: bench-program
	$(BENCH_PROGRAM) --smoke --peers none --markdown $(BENCH_BUILD)/smoke.md --chart $(BENCH_BUILD)/smoke.svg \
		>$(BENCH_BUILD)/smoke.log || { cat $(BENCH_BUILD)/smoke.log; exit 1; }
	@tail -n 2 $(BENCH_BUILD)/smoke.log

# Plugins use the program's own functions, so it exports them.
bench-program: stage $(BENCH_OBJECTS)
	$(CXX) $(BENCH_OBJECTS) -o $(BENCH_PROGRAM) -fopenmp -pthread -rdynamic -L$(STAGE)/lib -lautocast -ldl \
		-Wl,-rpath,$(STAGE)/lib $(BENCH_RUNPATH)

$(BENCH_BUILD)/machine.o: BENCH_CXXFLAGS += -fopenmp -ffp-contract=fast
$(BENCH_BUILD)/%.o: bench/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(BENCH_CXXFLAGS) -Ibench -I$(BENCH_HEADER_DIR) -c $< -o $@

# A peer that cannot be installed or built is named by the benchmark, which runs without it.
bench-peers:
	-bench/install-peers "$(BENCH_PEERS)"
	-$(MAKE) --no-print-directory --keep-going bench-plugins

.PHONY: bench-plugins
bench-plugins: $(if $(wildcard $(BENCH_PEERS)/include/dnnl.hpp),$(BENCH_BUILD)/peers/onednn.so) \
	$(if $(wildcard $(BENCH_PEERS)/include/ATen),$(BENCH_BUILD)/peers/pytorch.so) \
	$(if $(wildcard $(BENCH_PEERS)/include/onnxruntime),$(BENCH_BUILD)/peers/onnxruntime.so)
	@:

# The flags of a plugin, by the name of its file. PyTorch's headers refuse C++17.
BENCH_FLAGS_onednn = -fopenmp -ldnnl
BENCH_FLAGS_pytorch = -std=c++20 -ltorch_cpu -lc10 -isystem $(BENCH_PEERS)/include/torch/csrc/api/include
BENCH_FLAGS_onnxruntime = -lonnxruntime $(addprefix -isystem $(BENCH_PEERS)/include/,onnxruntime onnxruntime/core/session)

$(BENCH_BUILD)/%.so: bench/%.cpp $(wildcard $(BENCH_PEERS)/conda-meta/history)
	@mkdir -p $(@D)
	$(CXX) $(BENCH_CXXFLAGS) -shared -fPIC -fvisibility=hidden -Ibench -isystem $(BENCH_PEERS)/include $< -o $@ \
		-L$(BENCH_PEERS)/lib $(BENCH_RUNPATH) $(BENCH_FLAGS_$(*F))

-include $(wildcard $(BENCH_BUILD)/*.d $(BENCH_BUILD)/*/*.d)
