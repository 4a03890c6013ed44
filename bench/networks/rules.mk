# make bench-networks         times the examples' networks beside their peers; BENCH_NETWORKS_ARGS=--help lists filters
# make bench-networks-smoke   builds without peers, and checks the results of one short round

BENCH_NETWORKS_ARGS ?=

NETWORKS_BUILD := $(BENCH_BUILD)/networks
NETWORKS_PROGRAM := $(NETWORKS_BUILD)/autocast-bench-networks

.PHONY: bench-networks bench-networks-smoke bench-networks-plugins

bench-networks bench-networks-smoke: $(NETWORKS_PROGRAM) $(MTCNN_WEIGHTS) $(MINILM)/model.safetensors

bench-networks:
	-bench/install-peers "$(BENCH_PEERS)"
	-$(MAKE) --keep-going bench-networks-plugins
	$(NETWORKS_PROGRAM) $(MODELS) --markdown $(BENCH_BUILD)/networks.md $(BENCH_NETWORKS_ARGS)

bench-networks-smoke:
	$(NETWORKS_PROGRAM) $(MODELS) --peers none --rounds 1 --turn-ms 1

$(NETWORKS_PROGRAM): $(NETWORKS_BUILD)/main.o $(MTCNN_OBJECT) $(MINILM_OBJECT) \
	$(patsubst %,$(BENCH_BUILD)/%.o,check data options process race report) | stage
	$(CXX) $^ -o $@ -pthread -rdynamic -ldl $(EXAMPLES_LIBS) $(BENCH_RUNPATH)

$(NETWORKS_BUILD)/main.o: BENCH_CXXFLAGS += -Iexamples

bench-networks-plugins: $(if $(wildcard $(BENCH_PEERS)/include/ATen),$(NETWORKS_BUILD)/pytorch.so) \
	$(if $(wildcard $(BENCH_PEERS)/include/onnxruntime),$(NETWORKS_BUILD)/onnxruntime.so $(MINILM)/onnx/model.onnx)
	@:
