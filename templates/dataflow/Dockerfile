# One image for the Flex Template's launcher and for its workers. Flink and Spark can use it too.
# Build it from the repository's root: docker build --file templates/dataflow/Dockerfile .

# The tag must be the version of apache-beam in constraints.txt.
FROM apache/beam_python3.11_sdk:2.78.0

COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /template
COPY pyproject.toml constraints.txt README.md ./
COPY src src
COPY transforms transforms
COPY pipelines pipelines

# Importing the kernel fails the build where it did not compile, rather than slowing every job.
RUN pip install --no-cache-dir --constraint constraints.txt '.[gcp,aws,tensorflow]' \
    && rm -rf build src transforms pipelines \
    && python -c 'import preshuffle.kernel._compiled'

COPY templates/dataflow/launcher.py ./
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/launcher.py

# Workers start here. Dataflow starts the launcher by its own path.
ENTRYPOINT ["/opt/apache/beam/boot"]
