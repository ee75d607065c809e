# Reads Parquet, keeps the rows with a good score, and builds a dataset of them:
#
#   pip install 'apache-beam[yaml]'
#   python -m apache_beam.yaml.main --yaml_pipeline_file pipeline.yaml \
#       --jinja_variables '{"input": "./reviews/*.parquet", "output": "out"}'
#
# Any of Beam's readers can take the place of the first step. The config of BuildDataset has the
# options of `preshuffle build`, with underscores.
pipeline:
  type: chain
  transforms:
    - type: ReadFromParquet
      config:
        path: {{ input | tojson }}
    - type: Filter
      config:
        keep: score > 0.5
    - type: BuildDataset
      config:
        output: {{ output | tojson }}
        format: parquet
        class_by: label
        batching: stratified
        batch_size: 32
        split: {train: 0.9, test: 0.1}

providers:
  - type: python
    config: {}
    transforms:
      BuildDataset: preshuffle.transforms.BuildDataset

# Runs in this process. For a cluster, name its runner here and add its flags.
options:
  runner: apache_beam.runners.portability.fn_api_runner.FnApiRunner
