# make test-languages   runs the Python and Go examples against the installed package, then the DLPack tests

.PHONY: test-languages

test-languages: stage python-environment
	examples/languages/test-installed $(STAGE) $(PEERS_PYTHON)
	LD_LIBRARY_PATH=$(STAGE)/lib DYLD_LIBRARY_PATH=$(STAGE)/lib PYTHONPATH=examples/languages/python \
	    $(PYTEST) tests/python/test_dlpack.py
