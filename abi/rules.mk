.PHONY: abi test-abi test-abi-history

# Adds what is new in the header to abi/promised.txt.
abi:
	$(PYTHON) abi/check.py --update

test: test-abi

test-abi:
	$(PYTHON) abi/check.py

# Also fails if a line was ever taken out of the list.
test-abi-history:
	$(PYTHON) abi/check.py --history
