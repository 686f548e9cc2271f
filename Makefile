# Every target sets up .venv by itself when it must.
# Ray and onnxruntime have no builds for a newer Python than .python-version names, and python3 may be newer.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
DATASET ?= voc
BIN := .venv/bin
PIP_INSTALL = $(BIN)/python -m pip install --quiet --constraint constraints.txt

# The CuPy extra that fits the NVIDIA driver and cards, if there are any. CUDA 13 needs compute capability 7.5.
DRIVER = $(shell nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA (UMD )?Version: *(1[2-9]|[2-9][0-9]).*/\2/p' | head -n 1)
OLD_CARDS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '$$1 + 0 > 0 && $$1 < 7.5')
# Without a driver, as on a cluster's login node, the extra that .venv already has stays.
INSTALLED = $(foreach extra,cuda12 cuda13,$(if $(wildcard .venv/lib/*/site-packages/cupy_$(extra)x-*),$(extra)))
CUDA = $(if $(DRIVER),cuda$(if $(filter 12,$(DRIVER))$(OLD_CARDS),12,13),$(firstword $(INSTALLED)))
# $(call install,EXTRA). The CUDA extra is always asked for too, or torch would replace what CuPy needs.
# torch 2.10 is the last whose default build is for CUDA 12.
comma := ,
extras = $(subst $() ,$(comma),$(strip $(CUDA) $1))
install = $(if $(filter-out $(CUDA),$(INSTALLED)),$(BIN)/python -m pip uninstall --yes $(INSTALLED:%=cupy-%x) && )\
	$(PIP_INSTALL) --editable '.$(if $(extras),[$(extras)])' \
	$(if $(and $(filter cuda12,$(CUDA)),$(filter bench train,$1)),'torch<2.11')

# $(call quoted,NAME) is a variable's text as one shell word, with nothing in it expanded.
quoted = '$(subst ','\'',$(value $1))'
# $(call option,--flag,NAME) and $(call flag,--flag,NAME) are empty unless NAME is set on make's command line.
given = $(if $(filter command line,$(origin $1)),$(value $1))
option = $(if $(call given,$2),$1=$(call quoted,$2))
flag = $(if $(filter 1 y Y yes Yes YES on On ON true True TRUE,$(call given,$2)),$1)
unexport ARGS DATASET DATA SPLIT OUT RPN PROPOSALS PRESET DEVICE WORKERS ADDRESS SHARDS EPOCHS

# What `make download` fetched is the default data of the voc job.
DOWNLOADED = $(if $(and $(filter voc,$(value DATASET)),$(wildcard data/VOCdevkit)),--data=data/VOCdevkit)

.PHONY: install precompute download train test test-full lint schemas constraints bench gpu-check

install: .venv/.installed

precompute: .venv/.installed
	@$(BIN)/rpnprep run jobs/$(call quoted,DATASET).toml $(or $(call option,--data,DATA),$(DOWNLOADED)) \
		$(call option,--split,SPLIT) $(call option,--out,OUT) $(call option,--rpn,RPN) \
		$(call option,--preset,PRESET) $(call option,--device,DEVICE) $(call option,--workers,WORKERS) \
		$(call option,--proposals,PROPOSALS) $(call option,--address,ADDRESS) $(call option,--shards,SHARDS) \
		$(call flag,--force,FORCE) $(call flag,--replace,REPLACE) $(call flag,--verbose,VERBOSE) $(ARGS)

download: .venv/.installed
	@$(BIN)/rpnprep download voc

# The whole loop, on the sample unless DATA is given: anchor targets, an RPN, its proposals, a detection head.
train: LOOP = $(if $(call given,OUT),$(call quoted,OUT),out/train)
train: RUN = $(BIN)/rpnprep run jobs/$(call quoted,DATASET).toml $(call option,--data,DATA) \
	$(call option,--split,SPLIT) $(call option,--workers,WORKERS) $(call flag,--replace,REPLACE)
train: .venv/.train
	@$(RUN) --rpn=none --out=$(LOOP)/anchors
	@$(BIN)/python -m examples.train rpn $(LOOP)/anchors $(LOOP) $(call option,--epochs,EPOCHS)
	@$(RUN) --rpn=$(LOOP)/rpn.onnx --out=$(LOOP)/shards
	@$(BIN)/python -m examples.train head $(LOOP)/shards $(LOOP) $(call option,--epochs,EPOCHS)

test: .venv/.test
	$(BIN)/pytest -n 2 -m "not full" $(ARGS)

# The tests that need torch, the reference data (RPNPREP_TEST_DATA), a server or minutes.
test-full: .venv/.test .venv/.bench .venv/.train
	$(BIN)/pytest -m full $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

schemas: .venv/.installed
	$(BIN)/python -m rpnprep.store.contract .

constraints:
	.ci/pin $(PYTHON)

bench: .venv/.bench .venv/.peers
	$(BIN)/python -m benchmarks $(call option,--data,DATA) $(call option,--maps,MAPS) \
		$(call option,--fpn-maps,FPN_MAPS) $(ARGS)

# It looks for the GPU before it installs torch, and RPNPREP_TEST_GPU keeps the tests off the host stand-in.
# The sanitizer needs CuPy's pool off, which test_memory.py tests.
gpu-check: export RPNPREP_TEST_GPU = 1
gpu-check: .venv/.installed
	@$(BIN)/python -c 'from rpnprep.kernels.cuda import why_no_gpu as why; exit(f"No GPU to check: {why()}" if why() else 0)'
	@$(MAKE) --no-print-directory .venv/.test .venv/.bench
	$(BIN)/pytest -q -m cuda
	@if command -v compute-sanitizer >/dev/null; then for tool in memcheck racecheck; do \
		RPNPREP_TEST_NO_POOL=1 compute-sanitizer --tool $$tool --error-exitcode 1 --report-api-errors no \
		$(BIN)/python -m pytest -q -m "cuda and not full" tests/kernels --ignore tests/kernels/cuda/test_memory.py \
		|| exit; done; else echo "compute-sanitizer is not on the PATH, so memcheck and racecheck were not run"; fi
	$(BIN)/python -m benchmarks.gpu $(call option,--data,DATA) $(call option,--maps,MAPS) \
		$(call option,--fpn-maps,FPN_MAPS) $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(call install)
	@touch $@

# Peers of the benchmarks, without their dependencies: OpenVINO's reports to its makers, and lsnms would hold
# Numba back. powerboxes has no build for Python 3.14.
.venv/.peers: .venv/.installed
	$(PIP_INSTALL) --no-deps openvino lsnms 'powerboxes; python_version < "3.14"'
	@touch $@

# .venv/.NAME: the extra NAME is installed.
.venv/.%: .venv/.installed
	$(call install,$*)
	@touch $@
