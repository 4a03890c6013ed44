# make faces [IMAGE=photo.jpg] [OUTPUT=boxes.png] [PRECISION=bf16|f16|f32]

PORTRAIT := $(MODELS)/astronaut.png
FACES_PROGRAM := $(EXAMPLES_BUILD)/faces/faces
PICTURE_LIBRARY := $(EXAMPLES_BUILD)/picture/release/libpicture.a

.PHONY: faces

# The names reach the shell through the environment, so they may hold spaces and quotes.
faces: $(FACES_PROGRAM) $(MTCNN_WEIGHTS) $(if $(IMAGE),,$(PORTRAIT))
	@$(FACES_PROGRAM) --precision "$(PRECISION)" $(MTCNN_WEIGHTS) "$${IMAGE:-$(PORTRAIT)}" "$${OUTPUT:-$(BUILD)/faces.png}"

$(FACES_PROGRAM): $(patsubst examples/%.cpp,$(EXAMPLES_BUILD)/%.o,$(wildcard examples/faces/*.cpp)) $(PICTURE_LIBRARY) | stage
	$(CXX) $^ -o $@ $(EXAMPLES_LIBS) -pthread -ldl

$(PICTURE_LIBRARY): $(addprefix examples/faces/picture/,Cargo.toml Cargo.lock src/lib.rs)
	$(CARGO) build --release --locked --manifest-path $< --target-dir $(EXAMPLES_BUILD)/picture
	@touch $@

$(MTCNN_WEIGHTS):
	$(EXAMPLES_PYTHON) examples/faces/fetch.py weights $@

$(PORTRAIT):
	$(EXAMPLES_PYTHON) examples/faces/fetch.py portrait $@
