# Every way of getting the library. Needs git, Ninja and pkg-config, and compiles the crate once more.
.PHONY: test-packaging
test-packaging: stage
	cd c_tests/package && CMAKE=$(CMAKE) CMAKE_TREE=$(CMAKE_TREE) $(PYTHON) -B -m unittest --verbose \
	    test_configuring test_binary test_source
