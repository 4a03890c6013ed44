# make test-examples   compares both networks with PyTorch on their real weights, and tries the programs on users' files

# A Python environment with PyTorch. It is created if the folder is missing.
PEERS ?= $(HOME)/.cache/autocast-peers
PYTEST_ARGS ?=

PEERS_PYTHON = $(abspath $(PEERS))/bin/python
PYTEST = $(PEERS_PYTHON) -B -m pytest -q -p no:cacheprovider --tb=short $(PYTEST_ARGS)
PYTHON_TESTS_BUILD := $(BUILD)/python-tests

.PHONY: test-examples python-environment

test-examples: $(FACES_PROGRAM) $(MTCNN_WEIGHTS) $(PORTRAIT) sentences-parts $(MINILM)/config.json \
	$(PYTHON_TESTS_BUILD)/run_network $(PYTHON_TESTS_BUILD)/packages/installed
	BUILD=$(abspath $(BUILD)) PYTHONPATH=$(abspath $(PYTHON_TESTS_BUILD))/packages \
	    $(PYTEST) -rP --show-capture=stdout tests/python/test_faces.py tests/python/test_sentences.py

python-environment:
	@PYTHON=$(PYTHON) tests/python/create-environment "$(PEERS)"

$(PYTHON_TESTS_BUILD)/packages/installed: tests/python/requirements.txt | python-environment
	rm -rf $(@D)
	$(PIP_QUIETLY) $(PEERS_PYTHON) -m pip install --no-deps --no-compile --target $(@D) --requirement $<
	@touch $@

$(PYTHON_TESTS_BUILD)/run_network: tests/python/run_network.cpp $(MTCNN_OBJECT) $(MINILM_OBJECT) | stage
	@mkdir -p $(@D)
	$(CXX) $(EXAMPLES_CXXFLAGS) $(filter %.cpp %.o,$^) -o $@ $(EXAMPLES_LIBS)

-include $(wildcard $(PYTHON_TESTS_BUILD)/*.d)
