PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
INSTALL := $(UV) pip install --quiet --constraints constraints.txt
EDITABLE := --reinstall-package preshuffle

PACKAGE := $(VENV)/package-installed
TOOLS := $(VENV)/tools-installed
CLOUD_VENV := .venv-cloud
CLOUD := $(CLOUD_VENV)/package-installed
LOWEST_VENV := .venv-lowest
SERVERS := .servers
TOKENIZERS_1 := build/tokenizers-1
JARS := .jars/flink/job-server.jar .jars/spark/job-server.jar

.PHONY: install demo test test-slow test-sanitized fuzz test-stores test-lowest test-tokenizers test-runners test-cluster test-templates stress lint benchmark jars metadata constraints
.DELETE_ON_ERROR:

install: $(PACKAGE) $(TOOLS)

demo: $(PACKAGE)
	$(BIN)/preshuffle demo

PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal \
	--ignore tests/engines --ignore tests/cluster --ignore tests/cloud --ignore tests/stress

test: install
	$(PYTEST) -m 'not slow'

test-slow: install
	$(PYTEST) -m slow

KERNEL := $(wildcard src/preshuffle/kernel/*.[ch])
SANITIZE = -O1 -g -shared -fPIC -fsanitize=address,undefined -fno-sanitize-recover=all \
	-I$(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')
# The sanitizer sees only what comes from malloc. Python does not free everything when it ends.
SANITIZED := ASAN_OPTIONS=detect_leaks=0 ARROW_DEFAULT_MEMORY_POOL=system PYTHONMALLOC=malloc
FUZZ_SECONDS ?= 600

# The kernel's tests under AddressSanitizer and UBSan. Needs Linux and GCC.
test-sanitized: install build/sanitized.so
	$(SANITIZED) INSTRUMENTED_KERNEL=build/sanitized.so \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(BIN)/python -m pytest -p tests.kernel.instrumented --capture=sys -m 'not slow' -k 'not python' \
		tests/kernel tests/fuzz tests/records/test_gatherer.py tests/order/test_golden.py

# Each parser, or those in TARGETS, under Atheris and both sanitizers. Needs Linux and Clang.
# Atheris never frees the array that a comparison gives, hence the high limit on resident memory.
fuzz: install build/fuzzed.so
	$(INSTALL) --python $(BIN)/python atheris
	for target in $(or $(TARGETS),$$($(BIN)/python -m tests.fuzz)); do \
		$(SANITIZED) INSTRUMENTED_KERNEL=build/fuzzed.so \
		LD_PRELOAD="$$(echo $(VENV)/lib/*/site-packages/asan_with_fuzzer.so)" \
		$(BIN)/python -m tests.fuzz $$target build/fuzz -max_total_time=$(FUZZ_SECONDS) \
			-timeout=30 -max_len=5000 -malloc_limit_mb=2048 -rss_limit_mb=8192 || exit; \
	done

build/sanitized.so: $(KERNEL) | $(PACKAGE)
	mkdir -p $(@D) && gcc $(SANITIZE) $(filter %.c,$^) -o $@

build/fuzzed.so: $(KERNEL) | $(PACKAGE)
	mkdir -p $(@D) && clang $(SANITIZE) -fsanitize=fuzzer-no-link $(filter %.c,$^) -o $@

# The tests of storage against real servers for S3 and Azure. Needs Linux, micromamba and npm.
test-stores: install $(SERVERS)/installed
	PRESHUFFLE_TEST_SERVERS=1 PATH="$(CURDIR)/$(SERVERS)/seaweedfs/bin:$(CURDIR)/$(SERVERS)/node_modules/.bin:$$PATH" \
		.ci/loopback-only $(BIN)/pytest tests/storage tests/dataset -k 'seaweedfs or azurite'

# Every format and both object stores, with the lowest versions that pyproject.toml allows.
test-lowest: $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(LOWEST_VENV)
	$(UV) pip install --quiet --python $(LOWEST_VENV)/bin/python --resolution lowest-direct \
		--requirements pyproject.toml --extra aws --extra gcp --extra tensorflow --extra tokenizers
	$(UV) pip freeze --quiet --python $(LOWEST_VENV)/bin/python > $(LOWEST_VENV)/lowest.txt
	$(UV) pip install --quiet --python $(LOWEST_VENV)/bin/python --constraints $(LOWEST_VENV)/lowest.txt \
		--editable . pytest hypothesis 'moto[s3]' flask flask-cors gcp-storage-emulator
	$(LOWEST_VENV)/bin/pytest tests/test_every_format.py tests/storage/test_storage.py \
		tests/storage/test_failures.py tests/dataset/test_lock.py tests/reading/test_tokenizer.py

# The tests of --tokenizer with version 1.x. The other targets have 0.23, which transformers needs.
test-tokenizers: install $(TOKENIZERS_1)/installed
	PYTHONPATH=$(CURDIR)/$(TOKENIZERS_1) TOKENIZERS_MAJOR=1 \
		$(BIN)/pytest tests/reading/test_tokenizer.py tests/reading/test_tokenizing.py

# Needs Linux, Java 17 and Maven.
test-runners: install $(JARS)
	.ci/loopback-only $(BIN)/pytest tests/engines

# Needs what test-runners needs, and micromamba.
test-cluster: install cluster-software
	.ci/loopback-only $(BIN)/pytest tests/cluster

# The DAG under real Airflow, and the launcher with Beam's real Dataflow client.
test-templates: $(CLOUD)
	.ci/loopback-only $(CLOUD_VENV)/bin/pytest tests/cloud

stress: install
	$(BIN)/pytest tests/stress

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

benchmark: install $(if $(filter flink spark,$(WORK)),$(JARS)) $(if $(filter text,$(WORK)),$(TOKENIZERS_1)/installed)
	$(BIN)/python -m benchmarks $(WORK)

jars: $(JARS)

metadata: $(PACKAGE)
	$(BIN)/python templates/dataflow/make_metadata.py

constraints: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file constraints.txt

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(PACKAGE): pyproject.toml constraints.txt $(KERNEL) | $(UV)
	$(INSTALL) --python $(BIN)/python --compile-bytecode --editable . $(EDITABLE)
	$(BIN)/python -m compileall -q src transforms pipelines
	touch $@

$(TOOLS): pyproject.toml constraints.txt | $(PACKAGE)
	$(INSTALL) --python $(BIN)/python --compile-bytecode --group dev
	touch $@

# Airflow and Google Cloud bring hundreds of packages, and slow Beam's import, so they live apart.
$(CLOUD): pyproject.toml constraints.txt | $(PACKAGE)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D)/bin/python --editable '.[airflow,gcp,tensorflow]' $(EDITABLE) pytest hypothesis gcp-storage-emulator
	touch $@

# On PYTHONPATH, this goes before the environment's own version.
$(TOKENIZERS_1)/installed: | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --target $(@D) --no-deps tokenizers==1.0.1
	touch $@

$(SERVERS)/installed:
	micromamba create --quiet --yes --prefix $(CURDIR)/$(@D)/seaweedfs --channel conda-forge seaweedfs=4.18
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix $(@D) azurite@3.35.0
	touch $@

# A jar that holds only a main class and a class path: it runs as Beam's ready-made job servers do.
.jars/%/job-server.jar: templates/%/pom.xml templates/%/JobServer.java
	rm -rf $(@D)
	mvn --quiet --batch-mode --file $< \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies \
		-DoutputDirectory="$(CURDIR)/$(@D)/lib"
	cd $(@D) && LC_ALL=C ls lib | sed 's|^|  lib/|; 1s|^ |Class-Path:|' > MANIFEST.MF
	javac -proc:none --class-path '$(@D)/lib/*' -d $(@D)/classes templates/$*/JobServer.java
	jar --create --file $@ --manifest $(@D)/MANIFEST.MF --main-class JobServer -C $(@D)/classes .

include tests/cluster/software.mk
