# Every target sets up what it needs in .venv. Pass flags on with ARGS: make serve ARGS="--port 9000"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# pip does this for an ordinary install. It shortens start-up where Python may not write bytecode.
COMPILE_BYTECODE := $(BIN)/python -m compileall -q compiler service
EXPORT := benchmarks/.venv
PROGRAMS := benchmarks/.venv-programs

export ORT_DISABLE_TELEMETRY := 1
export DENO_NO_UPDATE_CHECK := 1

.PHONY: help install serve platforms test test-slow test-firefox test-platforms test-programs lint docs bench \
	bench-browser bench-programs constraints

help:
	@echo "make serve        start the service on http://localhost:8000"
	@echo "make install      set up $(BIN)/onnxkiln"
	@echo "make platforms    prepare every platform now, and not on first use"
	@echo "make test         run the tests on all cores"
	@echo "make test-slow    run the rest: large networks, the web page, other platforms, several servers"
	@echo "make test-firefox run all of the web page's tests in Firefox, and not only a few"
	@echo "make test-platforms  run real models under Wine, musl, Node and Chromium"
	@echo "make test-programs  run the guides' real models, and packages under accelerate()"
	@echo "make lint         check style, types, layers and the manual's links"
	@echo "make docs         regenerate the reference, and build the manual in build/site"
	@echo "make bench        time real models beside ONNX Runtime and OpenVINO"
	@echo "make bench-browser  time wasm32 beside onnxruntime-web; needs Node 20"
	@echo "make bench-programs  time those packages"
	@echo "make constraints  pin the newest versions that pyproject.toml allows"

install: .venv/.installed

serve: .venv/.installed
	$(BIN)/onnxkiln serve $(ARGS)

platforms: .venv/.installed
	$(BIN)/python -c "from onnxkiln.linking.toolchain import warm_up; warm_up()"

test: .venv/.installed-dev platforms
	$(BIN)/python -m pytest --numprocesses logical --dist worksteal -m "not slow" $(ARGS)

test-slow: .venv/.installed-dev platforms
	$(BIN)/python -m pytest --numprocesses logical --dist worksteal -m slow $(ARGS)

test-firefox: .venv/.installed-dev platforms
	$(BIN)/python -m pytest tests/ui --firefox $(ARGS)

test-platforms: .venv/.installed-dev platforms
	$(BIN)/python -m pytest --numprocesses logical tests/platforms/real_models.py $(ARGS)

test-programs: $(PROGRAMS)/.installed
	$(PROGRAMS)/bin/python -m pytest --numprocesses logical --noconftest tests/docs/real_models.py
	$(PROGRAMS)/bin/python benchmarks/programs.py --rounds 0 $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports
	$(BIN)/deno lint
	$(BIN)/deno fmt --check
	$(BIN)/mkdocs build --strict

docs: .venv/.installed-dev
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict

bench: .venv/.installed-bench $(EXPORT)/.installed
	$(EXPORT)/bin/python benchmarks/export_models.py benchmarks/models
	$(EXPORT)/bin/python benchmarks/export_families.py benchmarks/models
	$(EXPORT)/bin/python benchmarks/export_narrow.py benchmarks/models
	$(EXPORT)/bin/python benchmarks/export_samples.py benchmarks/models
	$(BIN)/python benchmarks/speed.py $(ARGS)
	$(BIN)/python benchmarks/plot.py

bench-browser: .venv/.installed $(EXPORT)/.installed
	$(EXPORT)/bin/python benchmarks/export_models.py benchmarks/models
	npm install --silent --ignore-scripts --no-package-lock --prefix benchmarks/web
	$(BIN)/python benchmarks/browser.py $(ARGS)

bench-programs: $(PROGRAMS)/.installed
	$(PROGRAMS)/bin/python benchmarks/programs.py $(ARGS)

constraints:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/python -m pip install --quiet -e ".[dev,bench]"
	{ echo "# The versions that are tested. Written by 'make constraints'."; \
	  build/pins/bin/python -m pip list --format freeze --exclude-editable \
	    --exclude pip --exclude setuptools; } > constraints.txt
	rm -r build/pins

# The target is pip, because a failed `venv` can leave bin/python behind.
%/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	  "onnxkiln needs Python 3.11 or later; name one with PYTHON=python3.11")'
	$(PYTHON) -m venv $*

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	$(COMPILE_BYTECODE)
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[dev]"
	$(COMPILE_BYTECODE)
	touch $@ .venv/.installed

# OpenVINO works without its telemetry package, and then reports to nobody.
.venv/.installed-bench: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e ".[bench]"
	$(COMPILE_BYTECODE)
	$(BIN)/python -m pip uninstall --quiet --yes openvino-telemetry
	touch $@ .venv/.installed

# The exporters are large and have needs of their own, so they get their own environment.
$(EXPORT)/.installed: benchmarks/requirements-export.txt | $(EXPORT)/bin/pip
	$(EXPORT)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@

$(PROGRAMS)/.installed: benchmarks/requirements-programs.txt pyproject.toml | $(PROGRAMS)/bin/pip
	$(PROGRAMS)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $< -e .
	touch $@

.PRECIOUS: %/bin/pip
