# Each target sets up what it needs in .venv. That takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS ?= not slow
CASES ?= 20000
GRAPHS ?= 3000

.PHONY: demo test lint soak clean

$(VENV)/base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[models]'
	touch $@

$(VENV)/development: $(VENV)/base
	$(BIN)/pip install --quiet --editable '.[test,lint]'
	touch $@

demo: $(VENV)/base
	mkdir -p build/demo
	$(BIN)/tvmops tune examples/demo.toml --log build/demo/tuning.jsonl --budget 35s
	$(BIN)/tvmops validate examples/demo.toml --log build/demo/tuning.jsonl
	$(BIN)/tvmops export examples/demo.toml --log build/demo/tuning.jsonl -o build/demo --name demo
	$(CC) -O2 examples/demo.c -Ibuild/demo build/demo/libdemo.a -pthread -lm -o build/demo/layers
	build/demo/layers
	$(BIN)/python examples/make_model.py build/demo/stripes.onnx
	$(BIN)/tvmops tune build/demo/stripes.onnx --log build/demo/tuning.jsonl --budget 10s
	$(BIN)/tvmops export build/demo/stripes.onnx --log build/demo/tuning.jsonl -o build/demo
	$(CC) -O2 examples/network.c -Ibuild/demo build/demo/libstripes.a -pthread -o build/demo/network
	build/demo/network

# The tests start hundreds of processes, which would each compile the source where PYTHONDONTWRITEBYTECODE is set.
test: $(VENV)/development
	$(BIN)/python -m compileall -q tvmops schedules
	$(BIN)/pytest --numprocesses auto --maxprocesses 8 --quiet -m '$(TESTS)'

# mypy and import-linter do not follow the mapping of schedules/ into the package, so they get an assembled copy.
# import-linter also passes over folders that have no __init__.py.
lint: $(VENV)/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -r tvmops pyproject.toml build/lint && cp -r schedules tuning_logs build/lint/tvmops
	find build/lint/tvmops -type d -exec sh -c 'touch "$$0/__init__.py"' {} \;
	cd build/lint && $(abspath $(BIN))/mypy --cache-dir ../../.mypy_cache --package tvmops
	cd build/lint && $(abspath $(BIN))/lint-imports --no-cache

soak: $(VENV)/development
	$(BIN)/python -m tvmops.testing.soak --cases $(CASES)
	$(BIN)/python -m tvmops.fuzz --cases $(GRAPHS)

clean:
	rm -rf build $(VENV)
