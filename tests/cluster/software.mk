# What the nodes of the test cluster run. The Makefile includes this file.

SOFTWARE := .cluster
FETCH := $(UV) pip install --quiet --python $(BIN)/python --no-deps --target
CONDA := micromamba create --quiet --yes --override-channels --channel conda-forge --prefix
RECIPE := tests/cluster/software.mk
THIRD_PARTY := $(addprefix $(SOFTWARE)/,$(addsuffix /fetched,flink spark seaweedfs python other-python))

.PHONY: cluster-software

# The wheel is built every time, so that the nodes never run yesterday's code.
cluster-software: $(THIRD_PARTY) $(JARS)
	rm -rf $(SOFTWARE)/dist
	$(UV) build --quiet --python $(BIN)/python --out-dir $(SOFTWARE)/dist
	$(INSTALL) --python $(SOFTWARE)/python --compile-bytecode --reinstall-package preshuffle \
		"$$(echo $(SOFTWARE)/dist/*.whl)[aws,tokenizers]"

# The engines' versions are those in templates/*/pom.xml.
$(SOFTWARE)/flink/fetched: $(RECIPE) | $(UV)
	rm -rf $(@D)
	$(FETCH) $(@D) apache-flink==1.20.3 apache-flink-libraries==1.20.3
	touch $@

$(SOFTWARE)/spark/fetched: $(RECIPE) | $(UV)
	rm -rf $(@D)
	$(FETCH) $(@D) pyspark==3.5.10
	touch $@

$(SOFTWARE)/seaweedfs/fetched: $(RECIPE)
	rm -rf $(@D)
	$(CONDA) $(CURDIR)/$(@D) seaweedfs=4.18
	touch $@

$(SOFTWARE)/python/fetched: $(RECIPE) | $(UV)
	$(UV) venv --quiet --clear --relocatable --python $(BIN)/python $(@D)
	touch $@

# A worker that differs from the driver in everything: Python, Beam, and no preshuffle.
OTHER_PYTHON = $(if $(findstring 3.12,$(shell $(BIN)/python --version)),3.11,3.12)
$(SOFTWARE)/other-python/fetched: $(RECIPE) | $(UV)
	rm -rf $(@D)
	$(CONDA) $(CURDIR)/$(@D) python=$(OTHER_PYTHON)
	$(UV) pip install --quiet --python $(@D)/bin/python --compile-bytecode apache-beam==2.77.0
	touch $@
