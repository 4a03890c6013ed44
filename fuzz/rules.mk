FUZZ_SECONDS ?= 1200

.PHONY: fuzz

# Needs `cargo install cargo-fuzz`. RUSTC_BOOTSTRAP lets a stable compiler use its sanitizers.
fuzz:
	RUSTC_BOOTSTRAP=1 $(CARGO) fuzz run --codegen-units 16 calls -- \
	    -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=0 -timeout=120 -malloc_limit_mb=0 -rss_limit_mb=0 \
	    -entropic_scale_per_exec_time=1 -print_final_stats=1
