# What the two networks' examples share, with each other and with their tests and benchmark.

# bf16, f16, or f32 for autocast off.
PRECISION ?= bf16

MODELS := $(BUILD)/models
EXAMPLES_BUILD := $(BUILD)/examples
EXAMPLES_CXXFLAGS := -std=c++17 -O2 -Wall -Wextra -Wpedantic -Werror -MMD -MP -Iinclude -Iexamples
EXAMPLES_LIBS = -L$(STAGE)/lib -lautocast -Wl,-rpath,$(STAGE)/lib
EXAMPLES_PYTHON = PYTHONPATH=examples/common $(PYTHON) -B
PIP_QUIETLY := PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1

MTCNN_WEIGHTS := $(MODELS)/mtcnn.safetensors
MTCNN_OBJECT := $(EXAMPLES_BUILD)/faces/mtcnn.o
MINILM := $(MODELS)/all-MiniLM-L6-v2
MINILM_OBJECT := $(EXAMPLES_BUILD)/sentences/minilm.o

$(EXAMPLES_BUILD)/%.o: examples/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(EXAMPLES_CXXFLAGS) -c $< -o $@

-include $(wildcard $(EXAMPLES_BUILD)/*/*.d)
