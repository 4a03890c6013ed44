# make sentences [SENTENCES=file.txt] [PRECISION=bf16|f16|f32]

SENTENCES_PROGRAM := $(EXAMPLES_BUILD)/sentences/sentences
TOKENIZERS := $(EXAMPLES_BUILD)/tokenizers

.PHONY: sentences sentences-parts

sentences: sentences-parts
	@ids=$$(mktemp) && trap 'rm -f "$$ids"' EXIT && \
	PYTHONPATH=$(TOKENIZERS) $(PYTHON) -B examples/sentences/token_ids.py $(MINILM)/tokenizer.json \
	    "$${SENTENCES:-examples/sentences/sentences.txt}" >"$$ids" && \
	$(SENTENCES_PROGRAM) --precision "$(PRECISION)" $(MINILM)/model.safetensors "$$ids"

sentences-parts: $(SENTENCES_PROGRAM) $(MINILM)/model.safetensors $(MINILM)/tokenizer.json $(TOKENIZERS)/installed

$(SENTENCES_PROGRAM): $(EXAMPLES_BUILD)/sentences/main.o $(MINILM_OBJECT) | stage
	$(CXX) $^ -o $@ $(EXAMPLES_LIBS)

$(MINILM)/%:
	$(EXAMPLES_PYTHON) examples/sentences/fetch.py $@

# Its dependencies serve only to download tokenizers.
$(TOKENIZERS)/installed:
	$(PIP_QUIETLY) $(PYTHON) -m pip install --no-deps --only-binary :all: --upgrade --target $(@D) 'tokenizers>=0.20,<1'
	@touch $@
