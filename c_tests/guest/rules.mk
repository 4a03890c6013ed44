.PHONY: test-huge test-asan test-tsan test-valgrind

# Tensors of more than 2^31 elements, in 4 GiB of memory.
test-huge: configure
	$(CMAKE) --build $(CMAKE_TREE) --target test_huge
	AUTOCAST_TEST_HUGE=1 $(CTEST) --test-dir $(CMAKE_TREE) --output-on-failure --no-tests=error -R '^huge$$'

test-asan test-tsan test-valgrind: test-%: | tools
	BUILD=$(BUILD) CARGO=$(CARGO) CMAKE=$(CMAKE) CTEST=$(CTEST) scripts/sanitize.sh $*
