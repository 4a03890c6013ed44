.PHONY: test-arbitrary

# The property test on other sequences than `make test` has, and on each set of kernels. A set that the CPU lacks gives
# way to its fastest.
test-arbitrary:
	seed=$${SEED:-1000000}; for isa in "" avx2 portable; do \
	    AC_ISA=$$isa SEED=$$seed CASES=$${CASES:-5000} $(CARGO) test --release --test arbitrary || exit; \
	    seed=$$((seed + 1000000)); \
	done
