.PHONY: demo
demo: configure
	$(CMAKE) --build $(CMAKE_TREE) --target digits
	$(CMAKE_TREE)/examples/digits/digits examples/digits/digits.csv
