PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PEERS := .tools/peers
NO_HANG := -o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true

.PHONY: demo test matrix soak lint model fetch-model fetch-agents fetch-servers bench reference fuzz

demo: $(VENV)/.core  ## Replay the ticket demo. With MODEL=provider/name it goes live.
	@$(BIN)/python examples/tickets/extract.py $(MODEL)

test: $(VENV)/.dev  ## Run the tests. Those that need a missing real component skip.
	$(BIN)/python -m pytest -n 4 --dist worksteal $(NO_HANG) $(ARGS)

matrix:  ## Run the tests on Python 3.12 with the oldest pydantic, and on Python 3.13.
	$(MAKE) test VENV=.tools/python3.12 PYTHON=python3.12 PINS="pydantic==2.10.0 litellm==1.95.1"
	$(MAKE) test VENV=.tools/python3.13 PYTHON=python3.13

soak: $(VENV)/.dev  ## Run the chaos and kill tests at full length.
	TRUEUP_SOAK=1 $(BIN)/python -m pytest -m soak $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

model:  ## Fetch SmolLM2-360M-Instruct and serve it on 127.0.0.1:8080.
	$(PYTHON) scripts/local_model.py serve

fetch-model:
	$(PYTHON) scripts/local_model.py fetch

fetch-agents:  ## Install pinned private copies of the agent CLIs for the tests.
	$(PYTHON) scripts/agent_clis.py

fetch-servers:  ## Install a private nats-server for the tests.
	scripts/nats_server.sh

bench: $(VENV)/.dev $(PEERS)/.installed .tools/valkey  ## Measure every feature beside its peers.
	-@test -x .tools/agents/bin/claude || $(PYTHON) scripts/agent_clis.py
	$(BIN)/python bench/run.py $(ARGS)

reference: $(VENV)/.dev  ## Write docs/api.md and docs/commands.md from the code.
	$(BIN)/python scripts/reference.py

fuzz: $(VENV)/.dev  ## Fuzz the reply reader for three minutes.
	$(INSTALL) atheris
	$(BIN)/python tests/replies/fuzz_reader.py -max_total_time=180

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --upgrade "pip>=25.1"
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) --editable ".[all]" --group dev $(PINS)
	@touch $@

$(PEERS)/.installed: bench/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $<
	@touch $@

# Without it the benchmark still runs, and says which rows it could not measure.
.tools/valkey:
	-command -v valkey-server || \
	  micromamba create -qy -p $(CURDIR)/$@ --override-channels -c conda-forge valkey-server
