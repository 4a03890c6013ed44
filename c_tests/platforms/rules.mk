# Other CPUs and systems; see docs/testing.md. `make -j2 -O test-platforms` runs two parts at a time.
PLATFORM_PARTS := arm64 amx windows x86 unlinked loops
PLATFORM_SCRIPT = BUILD=$(BUILD) CMAKE=$(CMAKE) CTEST=$(CTEST) PYTHON=$(PYTHON) c_tests/platforms/$(1).sh

.PHONY: test-platforms $(PLATFORM_PARTS:%=test-%) platforms-host cross-toolchain

test-platforms: $(PLATFORM_PARTS:%=test-%)

$(PLATFORM_PARTS:%=test-%): test-%: tools
	@$(call PLATFORM_SCRIPT,$*)

test-arm64 test-amx test-windows test-x86 test-loops: platforms-host
test-arm64 test-windows test-unlinked: cross-toolchain
test-loops: test-arm64

platforms-host: tools
	@$(call PLATFORM_SCRIPT,host)

cross-toolchain:
	@scripts/toolchain.sh >/dev/null
