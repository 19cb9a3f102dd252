PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Modules are compiled when they are first imported, and the tests start thousands of processes.
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Tests often wait for a child or a disk, so there is one worker more than there are cores.
WORKERS := $(shell $(PYTHON) -c "import os; print(os.cpu_count() + 1)")
PYTEST := -m pytest --quiet --numprocesses $(WORKERS) --dist worksteal
# The drop-in, cache and guard tests, which depend on the version of huggingface_hub.
COMPAT_TESTS := tests/library tests/store/test_stock_client.py
LOADER_TESTS := tests/online/test_loading.py tests/convert/test_real_torch.py \
	tests/convert/test_real_loaders.py tests/sets/test_whole_way.py
# The build that the load warnings are learned from and tested against.
LLAMA_CPP := llama.cpp=9222=cpu_*
# The parts that decide, confirm, publish and trust, which have the higher coverage floor.
SAFETY_PARTS := modelvet_hub/gate/*,modelvet_hub/origins/*,modelvet_hub/trust/*,modelvet_hub/model/attestation.py

.PHONY: environments test-oracle test-loaders test-clients
.PHONY: demo demo-team test-keras test test-compat test-install test-online lint docs bench fuzz

define new_venv
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(PIP_INSTALL) "pip>=25.1"
endef

$(VENV)/product: pyproject.toml
	$(new_venv)
	$(BIN)/python $(PIP_INSTALL) --editable .
	touch $@

$(VENV)/dev: $(VENV)/product
	$(BIN)/python $(PIP_INSTALL) --editable ".[sign,sigstore]" --group dev
	touch $@

# Pull one good and one bad model from a Hub on loopback.
demo: $(VENV)/product
	@$(BIN)/python -m examples.demo

# A server with its console, and a little traffic from a Hub on loopback.
demo-team: $(VENV)/product
	@$(BIN)/python -m examples.demo_team

# With COVERAGE=1, branch coverage is measured too, and held to its floors.
test: $(VENV)/dev
ifdef COVERAGE
	$(BIN)/coverage erase
	$(BIN)/coverage run $(PYTEST)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report --include="$(SAFETY_PARTS)" --fail-under=95
	$(BIN)/coverage report --format=total --fail-under=90
else
	$(BIN)/python $(PYTEST)
endif

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/python -m scripts.rule_reference --check

.venv-hub%/ready: pyproject.toml
	$(new_venv)
	$(@D)/bin/python $(PIP_INSTALL) --editable . --group hub$*
	touch $@

# `make test` runs the same tests on 2.x.
test-compat: .venv-hub0/ready .venv-hub1/ready
	for ready in $^; do \
		python=$$(dirname $$ready)/bin/python; \
		$$python -c "import huggingface_hub as hub; print('huggingface_hub', hub.__version__)"; \
		$$python $(PYTEST) $(COMPAT_TESTS) || exit 1; \
	done

environments: $(VENV)/dev .venv-hub0/ready .venv-hub1/ready .conda/llama/ready

.conda/llama/ready:
	micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge "$(LLAMA_CPP)"
	touch $@

# Real llama.cpp, as the judge of the load warnings and as a client of `serve`. Needs micromamba.
test-oracle: $(VENV)/dev .conda/llama/ready
	MODELVET_LLAMA_CPP=$(CURDIR)/.conda/llama $(BIN)/python -m pytest --quiet tests/oracle

.venv-loaders/ready: pyproject.toml
	$(new_venv)
	$(@D)/bin/python $(PIP_INSTALL) --editable . --group loaders
	touch $@

# Load what was delivered with the real libraries. Needs PyTorch and huggingface.co.
test-loaders: .venv-loaders/ready
	MODELVET_LOADERS=1 $(<D)/bin/python -m pytest --quiet $(LOADER_TESTS)

.venv-keras/ready: pyproject.toml
	$(new_venv)
	$(@D)/bin/python $(PIP_INSTALL) --editable . --group keras
	touch $@

# Real Keras and TensorFlow, as the writers of the files that must pass.
test-keras: .venv-keras/ready
	$(<D)/bin/python -m pytest --quiet tests/oracle/test_keras.py tests/oracle/test_tensorflow.py

.clients/ready:
	micromamba create --yes --quiet --prefix $(CURDIR)/.clients/ollama --channel conda-forge "ollama=*=cpu*"
	npm install --silent --no-save --prefix .clients/js @huggingface/hub@2
	touch $@

# Ollama and @huggingface/hub as clients of `serve`, on loopback. Needs micromamba and Node.js.
test-clients: $(VENV)/dev .clients/ready
	MODELVET_OLLAMA=$(CURDIR)/.clients/ollama/bin/ollama MODELVET_HUB_JS=$(CURDIR)/.clients/js \
		$(BIN)/python -m pytest --quiet tests/serve/clients

# Build the wheel and the sdist, install outside the checkout, and pull and serve with each.
test-install: $(VENV)/dev
	$(BIN)/python -m scripts.check_install

# Reads a few small public models from huggingface.co.
test-online: $(VENV)/dev
	MODELVET_ONLINE=1 $(BIN)/python -m pytest --quiet tests/online

docs: $(VENV)/dev
	$(BIN)/python -m scripts.rule_reference
	$(BIN)/python -m scripts.rejection_svg
	$(BIN)/python -m scripts.show_svg
	$(BIN)/python -m scripts.console_png

.venv-olah/ready:
	$(new_venv)
	$(@D)/bin/python $(PIP_INSTALL) olah==0.5.4
	touch $@

bench: $(VENV)/dev .venv-olah/ready .venv-loaders/ready
	$(BIN)/python -m benchmarks.pull
	$(BIN)/python -m benchmarks.warm
	$(BIN)/python -m benchmarks.serve .venv-olah/bin/olah-cli
	$(BIN)/python -m benchmarks.audit
	$(BIN)/python -m benchmarks.loading
	$(BIN)/python -m benchmarks.cost
	$(BIN)/python -m benchmarks.core
	$(BIN)/python -m benchmarks.usage
	$(BIN)/python -m benchmarks.onnx
	$(BIN)/python -m benchmarks.convert --torch .venv-loaders/bin/python
	$(BIN)/python -m benchmarks.sets

FUZZ_SECONDS ?= 600
fuzz: $(VENV)/dev
	$(BIN)/python $(PIP_INSTALL) --group fuzz
	$(BIN)/python -m fuzz --seconds $(FUZZ_SECONDS)
